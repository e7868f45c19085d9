// Markdown becomes elements directly, never HTML. Its own HTML stays text, and no picture is
// fetched, as the address of one could carry data away.

import { Lexer, type MarkedToken, type Token, type Tokens } from "marked";
import { type ComponentChildren, h } from "preact";
import { useMemo } from "preact/hooks";

export function Markdown({ text }: { text: string }) {
  return useMemo(() => {
    try {
      return <div class="prose">{all(Lexer.lex(text))}</div>;
    } catch {
      // Nested too deeply.
      return <p class="verbatim">{text}</p>;
    }
  }, [text]);
}

const all = (tokens: Token[] = []): ComponentChildren[] =>
  tokens.map((token) => one(token as MarkedToken));

function one(token: MarkedToken): ComponentChildren {
  switch (token.type) {
    case "space":
    case "def":
      return null;
    case "paragraph":
      return <p>{all(token.tokens)}</p>;
    case "heading":
      return <p class="heading">{all(token.tokens)}</p>;
    case "strong":
    case "em":
    case "del":
    case "blockquote":
      return h(token.type, null, all(token.tokens));
    case "br":
    case "hr":
      return h(token.type, null);
    case "codespan":
      return <code>{token.text}</code>;
    case "code":
      return <pre tabIndex={0}>{token.text}</pre>;
    case "list": {
      const entries = token.items.map((it) => h("li", null, all(it.tokens)));
      return token.ordered ? <ol start={Number(token.start)}>{entries}</ol> : <ul>{entries}</ul>;
    }
    case "checkbox":
      return token.checked ? "☑ " : "☐ ";
    case "table": {
      const row = (cell: string, cells: Tokens.TableCell[]) =>
        h("tr", null, ...cells.map((it) => h(cell, null, all(it.tokens))));
      return (
        <table tabIndex={0}>
          <thead>{row("th", token.header)}</thead>
          <tbody>{token.rows.map((it) => row("td", it))}</tbody>
        </table>
      );
    }
    case "link":
    case "image":
      if (!/^https?:\/\//i.test(token.href)) return all(token.tokens);
      return (
        <a href={token.href} title={token.href} target="_blank" rel="noreferrer">
          {token.text ? all(token.tokens) : token.href}
        </a>
      );
    case "text":
      return token.tokens ? all(token.tokens) : token.text;
    case "escape":
      return token.text;
    default:
      return token.raw;
  }
}
