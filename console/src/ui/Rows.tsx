// A list of any length whose rows have one height. Only those in view are in the page.

import type { ComponentChildren, HTMLAttributes } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";

const SPARE = 12;

type Props = Omit<HTMLAttributes<HTMLDivElement>, "children"> & {
  count: number;
  rowHeight: number;
  row: (index: number) => ComponentChildren;
  /** Scrolled to whenever it changes. */
  reveal?: { index: number; atTop?: boolean };
  /** Of the widest row, if rows are to scroll sideways. */
  width?: string;
};

export function Rows({ count, rowHeight, row, reveal, width, ...attributes }: Props) {
  const box = useRef<HTMLDivElement>(null);
  const [top, setTop] = useState(0);
  const [height, setHeight] = useState(0);
  useLayoutEffect(() => {
    const observer = new ResizeObserver(() => setHeight(box.current?.clientHeight ?? 0));
    if (box.current) observer.observe(box.current);
    return () => observer.disconnect();
  }, []);
  useLayoutEffect(() => {
    if (!reveal || !box.current || !height) return;
    const [it, start] = [box.current, reveal.index * rowHeight];
    const nearest = Math.min(start, Math.max(it.scrollTop, start + rowHeight - height));
    it.scrollTop = reveal.atTop ? start : nearest;
    setTop(Math.floor(it.scrollTop / rowHeight));
  }, [reveal, rowHeight, height]);

  const first = Math.max(0, Math.min(top, count) - SPARE);
  const end = Math.min(count, top + Math.ceil(height / rowHeight) + SPARE);
  const style = {
    height: `${count * rowHeight}px`,
    paddingTop: `${first * rowHeight}px`,
    minWidth: width,
    "--row": `${rowHeight}px`,
  };
  return (
    <div
      {...(attributes as object)}
      ref={box}
      class={`rows ${attributes.class ?? ""}`}
      tabIndex={0}
      onScroll={(event) => setTop(Math.floor(event.currentTarget.scrollTop / rowHeight))}
    >
      <div style={style}>{Array.from({ length: end - first }, (_, at) => row(first + at))}</div>
    </div>
  );
}
