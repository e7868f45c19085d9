//! X's symbols for characters, and for the names that PyAutoGUI, xdotool and browsers give keys.

use x11rb::protocol::xproto::Keysym;

pub const SHIFT: Keysym = 0xffe1;
pub const CAPS_LOCK: Keysym = 0xffe5;
pub const INSERT: Keysym = 0xff63;
const ENTER: Keysym = 0xff0d;
const TAB: Keysym = 0xff09;
const F1: Keysym = 0xffbe;
/// The main keys stand in for the keypad's digits and point, which depend on Num Lock.
const DIGIT_0: Keysym = 0x30;
/// Added to a code point beyond Latin-1.
const UNICODE: Keysym = 0x0100_0000;

/// In lower case, without `_` and spaces.
const NAMED: &[(&str, Keysym)] = &[
    ("enter return", ENTER),
    ("tab", TAB),
    ("space spacebar", 0x20),
    ("backspace", 0xff08),
    ("esc escape", 0xff1b),
    ("del delete", 0xffff),
    ("insert ins", INSERT),
    ("home", 0xff50),
    ("left arrowleft", 0xff51),
    ("up arrowup", 0xff52),
    ("right arrowright", 0xff53),
    ("down arrowdown", 0xff54),
    ("pageup pgup prior", 0xff55),
    ("pagedown pgdn next", 0xff56),
    ("end", 0xff57),
    ("shift shiftleft shiftl", SHIFT),
    ("shiftright shiftr", 0xffe2),
    ("ctrl control ctrlleft controlleft controll controlormeta", 0xffe3),
    ("ctrlright controlright controlr", 0xffe4),
    ("alt altleft altl option optionleft", 0xffe9),
    ("altright altr optionright", 0xffea),
    ("win winleft super superl meta metaleft cmd command", 0xffeb),
    ("winright superr metaright", 0xffec),
    ("capslock", CAPS_LOCK),
    ("numlock", 0xff7f),
    ("scrolllock", 0xff14),
    ("pause", 0xff13),
    ("print printscreen prntscrn prtsc prtscr", 0xff61),
    ("menu apps contextmenu", 0xff67),
    ("help", 0xff6a),
    ("kpenter numpadenter", 0xff8d),
    ("multiply", 0xffaa),
    ("add", 0xffab),
    ("subtract", 0xffad),
    ("divide", 0xffaf),
    ("plus", 0x2b),
    ("comma", 0x2c),
    ("minus", 0x2d),
    ("period decimal", 0x2e),
    ("slash", 0x2f),
    ("semicolon", 0x3b),
    ("equal", 0x3d),
    ("bracketleft", 0x5b),
    ("backslash", 0x5c),
    ("bracketright", 0x5d),
    ("volumedown", 0x1008_ff11),
    ("volumemute", 0x1008_ff12),
    ("volumeup", 0x1008_ff13),
    ("playpause", 0x1008_ff14),
    ("prevtrack", 0x1008_ff16),
    ("nexttrack", 0x1008_ff17),
    ("browserhome", 0x1008_ff18),
    ("browserback", 0x1008_ff26),
    ("browserforward", 0x1008_ff27),
    ("browserrefresh", 0x1008_ff73),
];

/// `None` for a control character that no key types.
pub fn of_character(character: char) -> Option<Keysym> {
    match character {
        '\n' | '\r' => Some(ENTER),
        '\t' => Some(TAB),
        _ if character.is_control() => None,
        ' '..='\u{ff}' => Some(character.into()),
        _ => Some(UNICODE + u32::from(character)),
    }
}

/// A key's name in any case, or one character.
pub fn of_name(name: &str) -> Option<Keysym> {
    if let Ok(character) = name.parse() {
        return of_character(character);
    }
    let name = name.to_ascii_lowercase().replace(['_', ' '], "");
    let number = |prefix: &str| name.strip_prefix(prefix)?.parse::<Keysym>().ok();
    let named = NAMED.iter().find(|(names, _)| names.split(' ').any(|known| known == name));
    (named.map(|(_, symbol)| *symbol))
        .or_else(|| number("f").filter(|n| (1..=24).contains(n)).map(|n| F1 + n - 1))
        .or_else(|| number("num").filter(|n| *n <= 9).map(|n| DIGIT_0 + n))
}
