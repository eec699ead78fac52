// What the pages share. Text enters them only as text nodes.

import type { Update } from "./contents.js";

declare function acquireVsCodeApi(): { postMessage(message: unknown): void };

export const editor = acquireVsCodeApi();

export function element<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  properties: Partial<HTMLElementTagNameMap[Tag]>,
  ...children: (Node | string)[]
): HTMLElementTagNameMap[Tag] {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function show<Content>(update: MessageEvent<Update<Content>>, render: (content: Content) => Node[]): void {
  const { data } = update;
  document.body.replaceChildren(...("notice" in data ? [element("p", {}, data.notice)] : render(data.content)));
}

/** A page is loaded again whenever its tab is shown, and then needs its content again. */
export function announceReady(): void {
  editor.postMessage("ready");
}
