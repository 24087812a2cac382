//! `attachment-local`: images in `$DSH_HOME/dshd/attachments`, each named by its SHA-256.

use std::{
    fs::{self, DirBuilder},
    io::{self, Cursor},
    num::NonZeroU32,
    os::unix::fs::DirBuilderExt,
    path::PathBuf,
    sync::Arc,
};

use dshd_kernel::{Ctx, Fault};
use dshd_protocol::{Attachment, paths};
use dshd_seams::{
    attachments::{Attachments, MAX_IMAGE_BYTES},
    durable,
    runtime::Runtime,
    store::Store,
};
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, ImageResult, Limits, metadata::Orientation};
use ring::digest::{SHA256, digest};
use schemars::JsonSchema;
use serde::Deserialize;

use super::collect;

/// How an attachment's id begins.
pub const PREFIX: &str = "sha256:";
/// In base64 this is Anthropic's limit of 5 MB.
const MAX_STORED_BYTES: usize = 3_750_000;
/// Room for a photo of 64 megapixels.
const MAX_DECODED_BYTES: u64 = 256 << 20;

#[derive(Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Config {
    /// A wider or taller image is scaled down to this many pixels.
    max_dimension: NonZeroU32,
}

impl Default for Config {
    fn default() -> Self {
        Self { max_dimension: NonZeroU32::new(2000).expect("it is not zero") }
    }
}

struct Local {
    directory: PathBuf,
    max_dimension: u32,
}

pub async fn apply(ctx: Ctx, config: Config) -> Result<(), Fault> {
    let directory = paths::state(&ctx.service::<Runtime>()?.home).join("attachments");
    let local = Arc::new(Local { directory, max_dimension: config.max_dimension.get() });
    ctx.provide::<dyn Attachments>(local.clone())?;
    let logs = ctx.service::<dyn Store>()?;
    ctx.listen().on(move |deleting| Ok(collect::prepare(&local.directory, logs.clone(), deleting).map(|()| None)?))?;
    Ok(())
}

pub fn invalid(problem: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, problem.to_string())
}

pub fn file_name(id: &str) -> Option<&str> {
    id.strip_prefix(PREFIX).filter(|name| name.len() == 64 && name.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

fn hash(bytes: &[u8]) -> String {
    digest(&SHA256, bytes).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

impl Attachments for Local {
    fn save(&self, image: Vec<u8>) -> io::Result<Attachment> {
        if image.len() > MAX_IMAGE_BYTES {
            return Err(invalid(format!("an image may have at most {} MiB", MAX_IMAGE_BYTES >> 20)));
        }
        let unusable = |error| invalid(format!("not a usable PNG, JPEG, WebP or GIF image ({error})"));
        let (bytes, format, (width, height)) = self.normalise(image).map_err(unusable)?;
        let name = hash(&bytes);
        DirBuilder::new().recursive(true).mode(0o700).create(&self.directory)?;
        durable::replace(&self.directory.join(&name), &bytes, durable::PRIVATE)?;
        self.directory.parent().map_or(Ok(()), durable::sync_directory)?;
        let (attachment_id, media_type) = (format!("{PREFIX}{name}"), format.to_mime_type().into());
        Ok(Attachment { attachment_id, media_type, width, height, bytes: bytes.len() as u64 })
    }

    fn load(&self, Attachment { attachment_id: id, .. }: &Attachment) -> io::Result<Vec<u8>> {
        let name = file_name(id).ok_or_else(|| invalid("an attachment's id is `sha256:` and 64 hex digits"))?;
        let bytes = fs::read(self.directory.join(name));
        let bytes = bytes.map_err(|error| io::Error::new(error.kind(), format!("attachment {id}: {error}")))?;
        if hash(&bytes) == name { Ok(bytes) } else { Err(invalid(format!("attachment {id} is damaged"))) }
    }
}

impl Local {
    /// The bytes as they came if every vendor takes them. Otherwise the picture upright, still, and small enough.
    fn normalise(&self, mut bytes: Vec<u8>) -> ImageResult<(Vec<u8>, ImageFormat, (u32, u32))> {
        let mut format = image::guess_format(&bytes)?;
        let mut decoder = ImageReader::with_format(Cursor::new(&bytes), format).into_decoder()?;
        let mut limits = Limits::default();
        limits.max_alloc = Some(MAX_DECODED_BYTES);
        limits.reserve(decoder.total_bytes())?;
        let orientation = decoder.orientation()?;
        let mut image = DynamicImage::from_decoder(decoder)?;
        let is_large = image.width().max(image.height()) > self.max_dimension;
        if is_large
            || orientation != Orientation::NoTransforms
            || format == ImageFormat::Gif
            || bytes.len() > MAX_STORED_BYTES
        {
            if is_large {
                image = image.thumbnail(self.max_dimension, self.max_dimension);
            }
            image.apply_orientation(orientation);
            if format != ImageFormat::Jpeg {
                (bytes, format) = (encode(&image, ImageFormat::Png)?, ImageFormat::Png);
            }
            if format == ImageFormat::Jpeg || bytes.len() > MAX_STORED_BYTES {
                (bytes, format) = (encode(&image.to_rgb8().into(), ImageFormat::Jpeg)?, ImageFormat::Jpeg);
            }
        }
        Ok((bytes, format, (image.width(), image.height())))
    }
}

fn encode(image: &DynamicImage, format: ImageFormat) -> ImageResult<Vec<u8>> {
    let mut bytes = Cursor::new(Vec::new());
    image.write_to(&mut bytes, format).map(|()| bytes.into_inner())
}
