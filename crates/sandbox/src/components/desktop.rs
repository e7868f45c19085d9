//! The screen for the browser. Its folder holds noVNC, which the server hands to viewers.

use belljar_linux::Result;

use super::{Component, Files, staging::Staging, system::Program};

const NOVNC: &str = "1.7.0";

pub const DESKTOP: Component = Component {
    name: "desktop",
    purpose: "A screen for the browser, with noVNC at /vnc/ and recording",
    usual: true,
    needs: &[],
    programs: &[
        Program {
            names: &["Xvnc"],
            apt: "tigervnc-standalone-server",
            dnf: "tigervnc-server",
            pacman: "tigervnc",
        },
        Program { names: &["openbox"], apt: "openbox", dnf: "openbox", pacman: "openbox" },
        Program { names: &["ffmpeg"], apt: "ffmpeg", dnf: "/usr/bin/ffmpeg", pacman: "ffmpeg" },
        Program {
            names: &[
                "/usr/share/fonts/truetype/liberation",
                "/usr/share/fonts/liberation-sans-fonts",
                "/usr/share/fonts/liberation-sans",
                "/usr/share/fonts/liberation",
            ],
            apt: "fonts-liberation",
            dnf: "liberation-fonts",
            pacman: "ttf-liberation",
        },
        Program {
            names: &[
                "/usr/share/fonts/truetype/noto/NotoColorEmoji.ttf",
                "/usr/share/fonts/google-noto-color-emoji-fonts",
                "/usr/share/fonts/google-noto-emoji",
                "/usr/share/fonts/noto/NotoColorEmoji.ttf",
            ],
            apt: "fonts-noto-color-emoji",
            dnf: "google-noto-emoji-color-fonts",
            pacman: "noto-fonts-emoji",
        },
        // Chinese, Japanese and Korean in 5 MB.
        Program {
            names: &[
                "/usr/share/fonts/truetype/wqy/wqy-microhei.ttc",
                "/usr/share/fonts/wqy-microhei-fonts",
                "/usr/share/fonts/wqy-microhei",
                "/usr/share/fonts/wenquanyi/wqy-microhei",
            ],
            apt: "fonts-wqy-microhei",
            dnf: "wqy-microhei-fonts",
            pacman: "wqy-microhei",
        },
    ],
    files: Some(Files { version: NOVNC, install }),
};

fn install(staging: &Staging<'_>) -> Result<()> {
    staging.npm(&[&format!("@novnc/novnc@{NOVNC}")])
}
