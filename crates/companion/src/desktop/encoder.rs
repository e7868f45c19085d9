//! Writes a video with ffmpeg.

use std::{fs, io, os::fd::OwnedFd, path::Path, process::Stdio, time::Duration};

use belljar_protocol::{Error, Result, desktop::Size};
use rustix::fs::{Mode, OFlags};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{ChildStdin, Command},
    sync::{oneshot, watch},
    task::spawn_local,
    time::timeout,
};

use super::display::{Display, spawn};

/// Only to detect a hang.
const PATIENCE: Duration = Duration::from_secs(50);

#[derive(Clone, Copy)]
pub enum Source {
    /// The whole screen, which must be running, for at most this long.
    Display(Duration),
    /// The JPEG files given to [`Encoder::add_frame`], each shown for one frame.
    Frames,
}

pub struct Video<'a> {
    /// WebM if it ends in `.webm`, and otherwise MP4. Its folder is made. The operation must
    /// name it as a file that it writes.
    pub path: &'a Path,
    pub fps: u32,
    /// From 0, which is lossless, to 51.
    pub crf: u8,
    /// By default, that of the first frame.
    pub size: Option<Size>,
}

/// Dropping it ends the file properly, after the frames so far.
pub struct Encoder {
    source: Source,
    input: Option<ChildStdin>,
    outcome: watch::Receiver<Option<Result<()>>>,
}

impl Encoder {
    /// Of a display, it returns once recording has begun.
    pub async fn start(source: Source, video: &Video<'_>) -> Result<Self> {
        let unwritable =
            |error| Error::invalid("save_path", format_args!("{}: {error}", video.path.display()));
        let file = open(video.path).map_err(unwritable)?;
        let mut ffmpeg = command(source, video);
        ffmpeg.stdout(file);
        let mut ffmpeg = spawn(ffmpeg).await?;
        let input = ffmpeg.stdin.take();
        let mut lines = BufReader::new(ffmpeg.stderr.take().expect("it is piped")).lines();

        let ((begin, begun), (done, outcome)) = (oneshot::channel(), watch::channel(None));
        spawn_local(async move {
            let (mut begin, mut cause) = (Some(begin), None);
            while let Ok(Some(line)) = lines.next_line().await {
                match line.split_once('=').filter(|(name, _)| !name.contains(' ')) {
                    Some(_progress) => _ = begin.take().map(|begin| begin.send(())),
                    None => _ = cause.get_or_insert(line),
                }
            }
            let succeeded = ffmpeg.wait().await.is_ok_and(|status| status.success());
            let cause = cause.as_deref().unwrap_or("it was killed");
            let failure = || Error::failed(format_args!("ffmpeg could not record: {cause}"));
            done.send_replace(Some(succeeded.then_some(()).ok_or_else(failure)));
        });
        let encoder = Self { source, input, outcome };
        if let Source::Display(_) = source {
            let late = |_| Error::failed("ffmpeg did not start in time");
            if timeout(PATIENCE, begun).await.map_err(late)?.is_err() {
                encoder.ended().await?;
            }
        }
        Ok(encoder)
    }

    pub async fn add_frame(&mut self, jpeg: &[u8]) -> Result<()> {
        let input = self.input.as_mut().expect("only the end takes it");
        match input.write_all(jpeg).await {
            Ok(()) => Ok(()),
            Err(error) => self.ended().await.and(Err(Error::failed(error))),
        }
    }

    /// Completes when ffmpeg has ended, for whatever cause.
    pub fn ended(&self) -> impl Future<Output = Result<()>> + use<> {
        let mut outcome = self.outcome.clone();
        async move {
            let outcome = outcome.wait_for(Option::is_some).await.map_err(Error::failed)?;
            outcome.clone().expect("waited for")
        }
    }

    /// Returns once the file is whole.
    pub async fn finish(self) -> Result<()> {
        let ended = self.ended();
        drop(self);
        timeout(PATIENCE, ended).await.map_err(|_| Error::failed("ffmpeg did not end in time"))?
    }
}

impl Drop for Encoder {
    fn drop(&mut self) {
        // Frames end with their pipe. A display has no end, so ffmpeg is given its key to quit.
        if let (Source::Display(_), Some(keys)) = (self.source, &self.input) {
            rustix::io::write(keys, b"q").ok();
        }
    }
}

fn command(source: Source, video: &Video<'_>) -> Command {
    let mut ffmpeg = Command::new("ffmpeg");
    ffmpeg.stdin(Stdio::piped()).stderr(Stdio::piped());
    // Progress is then reported only at the first frame and at the end.
    ffmpeg.args(["-y", "-v", "error", "-progress", "pipe:2", "-stats_period", "1000000"]);
    ffmpeg.args(["-probesize", "32", "-framerate", &video.fps.to_string()]);
    match source {
        Source::Display(limit) => {
            let limit = format!("{:.3}", limit.as_secs_f64());
            ffmpeg.args(["-f", "x11grab", "-i", Display::NAME, "-t", &limit])
        }
        Source::Frames => ffmpeg.args(["-f", "image2pipe", "-c:v", "mjpeg", "-i", "pipe:0"]),
    };
    // The colour format that players know needs even sides.
    let even = |Size { width, height }| format!("{}:{}", width.max(2) & !1, height.max(2) & !1);
    let size = video.size.map_or("trunc(iw/2)*2:trunc(ih/2)*2".into(), even);
    ffmpeg.args(["-vf", &format!("scale={size}"), "-pix_fmt", "yuv420p", "-threads", "2"]);
    ffmpeg.args(["-crf", &video.crf.to_string(), "-g", &(video.fps * 2).to_string()]);
    if video.path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("webm")) {
        ffmpeg.args(["-c:v", "libvpx-vp9", "-b:v", "0", "-deadline", "realtime", "-cpu-used", "8"]);
        ffmpeg.args(["-lag-in-frames", "0", "-f", "webm"]);
    } else {
        ffmpeg.args(["-c:v", "libx264", "-preset", "superfast", "-tune", "zerolatency"]);
        // In fragments, the file plays even if the sandbox stops in the middle of it.
        ffmpeg.args(["-movflags", "+frag_keyframe+empty_moov+default_base_moof", "-f", "mp4"]);
    }
    // Unlike `pipe:1`, this can be rewound, to fill in a WebM's length.
    ffmpeg.args(["-flush_packets", "1", "/dev/stdout"]);
    ffmpeg
}

/// The policy has judged the path as part of the call. On ffmpeg's command line, a person who had
/// just approved it would be asked again.
fn open(path: &Path) -> io::Result<OwnedFd> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    // A named pipe would otherwise hold up every other call.
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::from_raw_mode(0o666))?)
}
