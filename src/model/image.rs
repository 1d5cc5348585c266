//! Images that are sent to a model.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

/// The media type, first bytes and last bytes of each format that the model APIs accept.
const FORMATS: [(&str, &[u8], &[u8]); 4] = [
    ("image/png", b"\x89PNG\r\n\x1a\n", b"IEND\xaeB`\x82"),
    ("image/jpeg", b"\xff\xd8\xff", b"\xff\xd9"),
    ("image/gif", b"GIF8", b";"),
    ("image/webp", b"RIFF", b""),
];

/// A PNG, JPEG, GIF or WebP image.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Image {
    /// A data URL, or in a prompt any URL.
    url: String,
}

impl Image {
    /// The largest file that is sent. Some servers refuse an image of over 5 MB in base64.
    pub(crate) const MAX_BYTES: usize = 3 << 20;

    /// Returns `None` unless `content` starts and ends as an image file does.
    pub fn from_file(content: &[u8]) -> Option<Self> {
        Some(Self::from_base64(Self::media_type(content)?, &BASE64_STANDARD.encode(content)))
    }

    pub(crate) fn media_type(content: &[u8]) -> Option<&'static str> {
        let (media_type, ..) = FORMATS
            .iter()
            .find(|(_, start, end)| content.starts_with(start) && content.ends_with(end))?;
        let is_other_riff = content.starts_with(b"RIFF") && content.get(8..12) != Some(b"WEBP");
        (!is_other_riff).then_some(media_type)
    }

    fn from_base64(media_type: &str, data: &str) -> Self {
        Self { url: format!("data:{media_type};base64,{data}") }
    }

    /// Reads a part of a message's content, in the format of any API.
    pub(super) fn from_part(part: &Value) -> Option<Self> {
        let source = &part["source"];
        let url = match part["type"].as_str()? {
            "image_url" => &part["image_url"]["url"],
            "input_image" => &part["image_url"],
            "image" if source["type"] == "base64" => {
                let (media_type, data) =
                    source["media_type"].as_str().zip(source["data"].as_str())?;
                return Some(Self::from_base64(media_type, data));
            }
            "image" => &source["url"],
            _ => return None,
        };
        Some(Self { url: url.as_str()?.into() })
    }

    /// The image's file, if the URL holds it.
    pub(crate) fn content(&self) -> Option<Vec<u8>> {
        let (_, data) = self.url.strip_prefix("data:")?.split_once(";base64,")?;
        BASE64_STANDARD.decode(data).ok()
    }

    pub(crate) fn url(&self) -> &str {
        &self.url
    }
}

/// A message's content in the Chat Completions format.
pub(super) fn chat_content(text: &str, images: &[Image]) -> Value {
    if images.is_empty() {
        return text.into();
    }
    let text = (!text.is_empty()).then(|| json!({"type": "text", "text": text}));
    let images = images.iter().map(|it| json!({"type": "image_url", "image_url": {"url": it.url}}));
    text.into_iter().chain(images).collect()
}
