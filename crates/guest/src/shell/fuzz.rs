//! Whatever a program writes to its terminal, the filters neither panic nor lose count.

use belljar_fuzz as fuzz;
use belljar_protocol::frame::TerminalSize;

use super::{
    echo::Echo,
    exports,
    plain::{PlainText, count_newlines},
    screen::Screen,
};

const OUTPUT: [&str; 5] = [
    "one\r\n日本語\x08\x08é\ttwo\r\x1b[K10%\r20%\n\x1b[1;31mred\x1b[m\x1b]0;title\x07\n",
    "a\nb\nc\n\x1b[2A\x1b[2Kx\x1b[3Cé\x1b[1K\x1b[2B\x1b[4G\x1b[2P\x1b[2@\x1bM\x1b[J",
    "top\n\x1b[H\x1b[2Jé\x1b[3;4H日\x1b[1;1H\x1b[Ay\x1b[F\x1b[E\x1b[2J",
    "x\x1b7\x1b[24;1Hstatus\x1b8y\x1b[s\n\n\x1b[u\x1b[?1049h\x1b[5;5Hfull\x1b[?1049l\x1bc",
    "\x1b[2;3r\x1b[?6h\x1b[4h日本\x1b[2L\x1b[M\x1b[3S\x1b[T\x1b[5bé\x1b[9X\x1b#8\x1b[?7l\x1b(0qq",
];

#[test]
fn plain_text_keeps_count_of_its_lines() {
    fuzz::text(&OUTPUT, |text| {
        let (mut plain, mut taken) = (PlainText::default(), String::new());
        for (number, piece) in text.split_inclusive('\x1b').enumerate() {
            plain.feed(piece);
            if number % 5 == 4 {
                taken += &plain.take_settled(2, 7);
            }
        }
        taken += plain.text();
        assert_eq!(plain.newlines(), count_newlines(taken.as_bytes()));
        assert!(!taken.contains(['\x1b', '\r']));
    });
}

#[test]
fn a_screen_keeps_its_size() {
    fuzz::bytes(&OUTPUT, |bytes| {
        let mut screen = Screen::new(TerminalSize { cols: 9, rows: 4 });
        let (first, second) = bytes.split_at(bytes.len() / 2);
        screen.feed(first);
        let cols = 1 + u16::try_from(bytes.len() % 12).unwrap();
        screen.resize(TerminalSize { cols, rows: 3 });
        screen.rest();
        screen.feed(second);
        let (row, column) = screen.cursor();
        assert!(screen.text().lines().count() <= 3 && row <= 3 && column <= cols.into());
    });
}

#[test]
fn a_line_that_was_not_shown_is_not_found() {
    fuzz::bytes(&OUTPUT, |output| {
        let mut echo = Echo::default();
        echo.typed(b"hunter2\r", None);
        assert!(output.chunks(5).all(|piece| echo.shown(piece).is_empty()));
    });
}

#[test]
fn exported_variables_leave_earlier_ones_alone() {
    let seeds =
        ["declare -x A=\"a\\\"b\"\nexport B='it'\\''s'\nexport C=$'\\n\\303\\251'\nD=(1 2)\n"];
    fuzz::bytes(&seeds, |rest| {
        assert_eq!(exports::parse(&[b"export FIRST='1'\n", rest].concat())["FIRST"], "1");
    });
}
