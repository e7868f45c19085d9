//! Screenshots.

use belljar_protocol::desktop::{PictureFormat, Size};

use super::screen::{Result, Screen};

const DEFAULT_QUALITY: u8 = 80;

pub fn take(screen: &Screen, format: PictureFormat, quality: Option<u8>) -> Result<Vec<u8>> {
    let (pixels, Size { width, height }) = (screen.pixels()?, screen.size);
    let mut file = Vec::new();
    match format {
        PictureFormat::Png => {
            let mut rgb = vec![0; pixels.len() / 4 * 3];
            for (to, [blue, green, red, _]) in
                rgb.as_chunks_mut().0.iter_mut().zip(pixels.as_chunks().0)
            {
                *to = [*red, *green, *blue];
            }
            let mut encoder = png::Encoder::new(&mut file, width.into(), height.into());
            encoder.set_color(png::ColorType::Rgb);
            encoder.set_compression(png::Compression::Fast);
            let mut writer = encoder.write_header()?;
            writer.write_image_data(&rgb)?;
            writer.finish()?;
        }
        PictureFormat::Jpg | PictureFormat::Jpeg => {
            let encoder = jpeg_encoder::Encoder::new(&mut file, quality.unwrap_or(DEFAULT_QUALITY));
            encoder.encode(&pixels, width, height, jpeg_encoder::ColorType::Bgra)?;
        }
    }
    Ok(file)
}
