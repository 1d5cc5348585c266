//! The experts that a mixture-of-experts model chose for each token, which a trainer replays.
//!
//! Row `i` is the routing of token `i`. The last sampled token has no row, because the model has
//! not read it.

use crate::base::text;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

const NPY_MAGIC: &[u8] = b"\x93NUMPY\x01\x00";
const NPY_ALIGNMENT: usize = 64;

/// An array of integers in C order.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct RoutedExperts {
    /// The position of the first row's token.
    start: usize,
    layout: RowLayout,
    data: Vec<u8>,
}

#[derive(Debug, Clone, PartialEq)]
struct RowLayout {
    /// NumPy's name for the type, such as `<i4`.
    dtype: String,
    shape: Vec<usize>,
    /// Never 0.
    bytes: usize,
}

/// Parses vLLM's `.npy` file, whose shape is (tokens, layers, experts per token).
fn parse_npy(file: &[u8]) -> Option<(RowLayout, &[u8])> {
    let (length, rest) = file.strip_prefix(NPY_MAGIC)?.split_first_chunk()?;
    let (header, data) = rest.split_at_checked(u16::from_le_bytes(*length).into())?;
    let pattern = text::regex!(
        r"^\{'descr': '([<|][iu]([1248]))', 'fortran_order': False, 'shape': \((\d+), (\d+), (\d+)\)"
    );
    let (_, [dtype, numbers @ ..]) = pattern.captures(str::from_utf8(header).ok()?)?.extract::<5>();
    let [item_bytes, rows, layers, chosen] = numbers.map(|number| number.parse::<usize>().ok());
    let bytes = item_bytes?.checked_mul(layers?)?.checked_mul(chosen?)?;
    let layout = RowLayout { dtype: dtype.into(), shape: vec![layers?, chosen?], bytes };
    (bytes > 0 && rows?.checked_mul(bytes)? == data.len()).then_some((layout, data))
}

/// SGLang sends 32-bit integers with no shape, so only the size of a row can be known.
fn layout_of_flat(data: &[u8], rows: usize) -> Option<RowLayout> {
    let width = (data.len() / 4).checked_div(rows).filter(|width| *width > 0)?;
    Some(RowLayout { dtype: "<i4".into(), shape: vec![width], bytes: 4 * width })
}

impl RoutedExperts {
    /// Reads the routing of a call whose prompt and reply have `tokens` tokens in all.
    pub fn read(request: &str, response: &Value, tokens: usize) -> Result<Option<Self>, String> {
        let (encoded, start_key, is_npy) =
            match [&response["choices"][0], &response["sglext"]].map(|it| &it["routed_experts"]) {
                [Value::Null, Value::Null] => return Ok(None),
                [Value::Null, flat] => (flat, "routed_experts_start_len", false),
                [npy, _] => (npy, "routed_experts_prompt_start", true),
            };
        let decoded = encoded.as_str().and_then(|encoded| BASE64_STANDARD.decode(encoded).ok());
        let decoded = decoded.ok_or("the routed experts are not base64")?;
        // The response does not say how many tokens the request asked to skip.
        let request: Value = serde_json::from_str(request).unwrap_or_default();
        let start = match &request[start_key] {
            Value::Null => 0,
            start => start.as_u64().ok_or(format!("`{start_key}` is not a count"))? as usize,
        };
        let rows = tokens.saturating_sub(1).saturating_sub(start);
        let mismatch = || format!("the routed experts are not those of {rows} tokens");
        let (layout, data) = if is_npy {
            parse_npy(&decoded).ok_or("the routed experts are not a 3-dimensional integer .npy")?
        } else {
            (layout_of_flat(&decoded, rows).ok_or_else(mismatch)?, &*decoded)
        };
        if rows.checked_mul(layout.bytes) != Some(data.len()) {
            return Err(mismatch());
        }
        Ok(Some(Self { start, layout, data: data.into() }))
    }

    fn rows(&self) -> usize {
        self.data.len() / self.layout.bytes
    }

    /// Appends a call's new rows to those of its sequence. Earlier rows are kept, because a prompt
    /// that is computed again may be routed differently from when its tokens were sampled.
    pub fn join(sequence: Option<Self>, call: Self) -> Result<Self, String> {
        let known_rows = sequence.as_ref().map_or(0, Self::rows);
        let repeated_rows = known_rows
            .checked_sub(call.start)
            .ok_or(format!("the routed experts skip the first {} tokens", call.start))?;
        let Some(mut sequence) = sequence else { return Ok(call) };
        if sequence.layout != call.layout {
            return Err("the routed experts differ in type or shape from earlier ones".into());
        }
        sequence.data.extend_from_slice(&call.data[repeated_rows * call.layout.bytes..]);
        Ok(sequence)
    }

    /// Encodes the array as a `.npy` file in base64.
    pub fn encode(&self) -> String {
        let RowLayout { dtype, shape, .. } = &self.layout;
        let sizes: String = shape.iter().map(|size| format!(", {size}")).collect();
        let rows = self.rows();
        let header =
            format!("{{'descr': '{dtype}', 'fortran_order': False, 'shape': ({rows}{sizes}), }}");
        let before = NPY_MAGIC.len() + 2;
        let length = (before + header.len() + 1).next_multiple_of(NPY_ALIGNMENT) - before;
        let header = format!("{header:width$}\n", width = length - 1);
        let parts = [NPY_MAGIC, &(length as u16).to_le_bytes(), header.as_bytes(), &self.data];
        BASE64_STANDARD.encode(parts.concat())
    }
}

/// The size of the routed experts in a response's text.
pub(super) fn encoded_bytes(response: &str) -> usize {
    let Some(key) = text::regex!(r#""routed_experts": ?""#).find(response) else { return 0 };
    response[key.end()..].find('"').unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use serde_json::json;

    #[test]
    fn the_size_in_a_response_is_that_of_the_value() {
        assert_eq!(encoded_bytes(r#"{"routed_experts":"AAAA","id":"a"}"#), 4);
        assert_eq!(
            encoded_bytes(r#"{"routed_experts":null,"content":"\"routed_experts\":\"A"}"#),
            0
        );
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn an_array_is_read_back_only_if_it_is_whole_and_has_the_right_rows(
            rows in 1..9usize, layers in 1..4usize, tokens in 0..11usize, cut in 0..3usize,
        ) {
            let layout = RowLayout { dtype: "<u2".into(), shape: vec![layers, 3], bytes: layers * 6 };
            let data = (0..rows * layout.bytes).map(|byte| byte as u8).collect();
            let array = RoutedExperts { start: 0, layout, data };
            let file = BASE64_STANDARD.decode(array.encode()).unwrap();
            let sent = BASE64_STANDARD.encode(&file[..file.len() - cut]);
            let read = RoutedExperts::read("{}", &json!({"choices": [{"routed_experts": sent}]}), tokens);
            prop_assert_eq!(read.ok(), (cut == 0 && tokens == rows + 1).then_some(Some(array)));
        }
    }
}
