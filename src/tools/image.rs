//! Images in a tool's result.

use crate::model::Image;

/// Describes an image file to the model, and adds it to `images` unless it is too large. Returns
/// `None` for any other content.
pub fn attach(subject: &str, content: &[u8], images: &mut Vec<Image>) -> Option<String> {
    let media_type = Image::media_type(content)?;
    let description = format!("{subject} is an image ({media_type}, {} bytes).", content.len());
    if content.len() > Image::MAX_BYTES {
        let limit = Image::MAX_BYTES >> 20;
        return Some(format!(
            "{description} It is too large to show; view a copy of up to {limit} MB."
        ));
    }
    images.extend(Image::from_file(content));
    Some(description)
}
