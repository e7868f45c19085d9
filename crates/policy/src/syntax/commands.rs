//! Lists, pipelines and compound commands.

use std::rc::Rc;

use super::{
    Command, Kind, Link, List, Part, Pipeline, Word,
    cursor::{Parsed, Parser, ends_word},
    is_assignment,
};

const CLOSERS: [&str; 8] = ["then", "elif", "else", "fi", "do", "done", "esac", "}"];

impl Parser<'_> {
    pub fn script(&mut self) -> Parsed<List> {
        let list = self.list()?;
        if self.peek().is_some() { self.unexpected() } else { Ok(list) }
    }

    pub fn list(&mut self) -> Parsed<List> {
        let mut list = List::new();
        loop {
            self.blank_lines()?;
            if matches!(self.peek(), None | Some(b')'))
                || self.at_arm_end()
                || CLOSERS.contains(&self.keyword())
            {
                return Ok(list);
            }
            let start = list.len();
            self.and_or(&mut list)?;
            if self.eat("&") {
                list[start..].iter_mut().for_each(|pipeline| pipeline.background = true);
            } else if self.at_arm_end() || !(self.eat(";") || self.peek() == Some(b'\n')) {
                return Ok(list);
            }
        }
    }

    fn at_arm_end(&self) -> bool {
        self.rest().starts_with(";;") || self.rest().starts_with(";&")
    }

    fn body(&mut self) -> Parsed<List> {
        let list = self.list()?;
        if list.is_empty() { self.unexpected() } else { Ok(list) }
    }

    fn body_until(&mut self, closer: &str) -> Parsed<List> {
        let list = self.body()?;
        self.expect_keyword(closer)?;
        Ok(list)
    }

    fn and_or(&mut self, list: &mut List) -> Parsed<()> {
        let mut link = Link::Then;
        loop {
            list.push(Pipeline { link, commands: self.pipeline()?, background: false });
            link = if self.eat("&&") {
                Link::And
            } else if self.eat("||") {
                Link::Or
            } else {
                return Ok(());
            };
            self.blank_lines()?;
        }
    }

    fn pipeline(&mut self) -> Parsed<Vec<Command>> {
        let start = self.at;
        while self.eat_keyword("!") || self.eat_keyword("time") {
            self.blanks();
            self.eat_keyword("-p");
            self.blanks();
        }
        if self.at > start && matches!(self.peek(), None | Some(b'\n' | b';')) {
            return Ok(vec![]);
        }
        let mut commands = vec![self.nested(Self::command)?];
        while !self.rest().starts_with("||") && (self.eat("|&") || self.eat("|")) {
            self.blank_lines()?;
            commands.push(self.nested(Self::command)?);
        }
        Ok(commands)
    }

    fn command(&mut self) -> Parsed<Command> {
        if self.eat_keyword("coproc") {
            self.blanks();
            let start = self.at;
            self.take_while(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
            self.blanks();
            if self.keyword() != "{" && self.peek() != Some(b'(') {
                self.at = start;
            }
        }
        if self.eat_keyword("function") {
            self.blanks();
            let name = self.take_while(|byte| !ends_word(byte)).to_owned();
            self.blanks();
            self.eat_empty_parentheses();
            return self.function(name);
        }
        match self.compound()? {
            Some(command) => Ok(command),
            None => self.simple(),
        }
    }

    fn compound(&mut self) -> Parsed<Option<Command>> {
        let kind = if self.at_arithmetic()? {
            Kind::Test(vec![self.arithmetic()?])
        } else if self.eat("(") {
            let list = self.body()?;
            self.expect(")")?;
            Kind::Subshell(list)
        } else {
            let keyword = self.keyword();
            let parse: fn(&mut Self) -> Parsed<Kind> = match keyword {
                "{" => |parser| parser.body_until("}").map(Kind::Group),
                "if" => Self::conditional,
                "while" | "until" => Self::while_loop,
                "for" | "select" => Self::for_loop,
                "case" => Self::case,
                "[[" => Self::test,
                "in" | "]]" | "!" => return self.unexpected(),
                _ if CLOSERS.contains(&keyword) => return self.unexpected(),
                _ => return Ok(None),
            };
            self.at += keyword.len();
            parse(self)?
        };
        let mut redirects = vec![];
        self.blanks();
        while let Some(redirect) = self.redirect()? {
            redirects.push(redirect);
            self.blanks();
        }
        Ok(Some(Command { kind, redirects }))
    }

    fn simple(&mut self) -> Parsed<Command> {
        let (mut assignments, mut words, mut redirects) = (0, Vec::<Word>::new(), vec![]);
        loop {
            self.blanks();
            if let Some(redirect) = self.redirect()? {
                redirects.push(redirect);
            } else if let Some(word) = self.word()? {
                assignments += usize::from(assignments == words.len() && is_assignment(&word));
                words.push(word);
            } else {
                break;
            }
        }
        if let [word] = &words[..]
            && let [Part::Bare(name)] = &word[..]
            && self.eat_empty_parentheses()
        {
            return self.function(name.clone());
        }
        if words.is_empty() && redirects.is_empty() {
            return self.unexpected();
        }
        Ok(Command { kind: Kind::Simple { assignments, words }, redirects })
    }

    fn eat_empty_parentheses(&mut self) -> bool {
        let start = self.at;
        if self.eat("(") {
            self.blanks();
            if self.eat(")") {
                return true;
            }
        }
        self.at = start;
        false
    }

    fn function(&mut self, name: String) -> Parsed<Command> {
        self.blank_lines()?;
        let Some(body) = self.compound()? else { return self.expected("{") };
        Ok(Command { kind: Kind::Function { name, body: Rc::new(body) }, redirects: vec![] })
    }

    fn conditional(&mut self) -> Parsed<Kind> {
        let mut branches = vec![(self.body_until("then")?, self.body()?)];
        while self.eat_keyword("elif") {
            branches.push((self.body_until("then")?, self.body()?));
        }
        let otherwise = if self.eat_keyword("else") { self.body()? } else { vec![] };
        self.expect_keyword("fi")?;
        Ok(Kind::If { branches, otherwise })
    }

    fn while_loop(&mut self) -> Parsed<Kind> {
        Ok(Kind::While { condition: self.body_until("do")?, body: self.body_until("done")? })
    }

    fn for_loop(&mut self) -> Parsed<Kind> {
        self.blanks();
        let (mut name, mut items) = (String::new(), None);
        if self.at_arithmetic()? {
            let start = self.at + 2;
            items = Some(vec![vec![Part::Arithmetic(self.arithmetic()?)]]);
            name = self.text[start..self.at].split('=').next().unwrap_or("").trim().to_owned();
        } else {
            name.push_str(self.take_while(|byte| !ends_word(byte)));
            self.blank_lines()?;
            if self.eat_keyword("in") {
                let words = items.insert(vec![]);
                self.blanks();
                while let Some(word) = self.word()? {
                    words.push(word);
                    self.blanks();
                }
            }
        }
        self.blanks();
        self.eat(";");
        self.blank_lines()?;
        let closer = if self.eat_keyword("{") {
            "}"
        } else {
            self.expect_keyword("do")?;
            "done"
        };
        Ok(Kind::For { name, items, body: self.body_until(closer)? })
    }

    fn case(&mut self) -> Parsed<Kind> {
        let (mut words, mut arms) = (vec![self.required_word()?], vec![]);
        self.blank_lines()?;
        self.expect_keyword("in")?;
        self.blank_lines()?;
        while self.keyword() != "esac" {
            self.eat("(");
            words.push(self.required_word()?);
            while self.eat("|") {
                words.push(self.required_word()?);
            }
            self.expect(")")?;
            arms.push(self.list()?);
            if !(self.eat(";;&") || self.eat(";;") || self.eat(";&")) {
                break;
            }
            self.blank_lines()?;
        }
        self.expect_keyword("esac")?;
        Ok(Kind::Case { words, arms })
    }

    /// Operators and regular expressions are not checked, as nothing in them runs.
    fn test(&mut self) -> Parsed<Kind> {
        let mut words = vec![];
        let mut open = 0_usize;
        loop {
            // In a regular expression's group, `#` starts no comment.
            if open == 0 && self.text[..self.at].ends_with([' ', '\t', '\n']) || self.eat(" ") {
                self.blank_lines()?;
            }
            if self.eat_keyword("]]") {
                return Ok(Kind::Test(words));
            }
            match self.word()? {
                Some(word) => words.push(word),
                None => match self.next_char() {
                    Some('(') => open += 1,
                    Some(')') => open = open.saturating_sub(1),
                    Some(_) => {}
                    None => return self.expected("]]"),
                },
            }
        }
    }
}
