// The page with a row for each lane and a column for each expression.

import type { LanesAction, LanesContent, Update } from "./contents.js";
import { announceReady, editor, element, show } from "./page.mjs";

const send = (action: LanesAction) => editor.postMessage(action);

function render({ heading, expressions, problems, lanes }: LanesContent): Node[] {
  const headings = expressions.map((expression, removeColumn) => {
    const remove = element("button", { title: "Remove", onclick: () => send({ removeColumn }) }, "×");
    return element("th", {}, expression, remove);
  });
  const rows = lanes.map(({ lane, thread, line, hasFocus, isActive, values }) =>
    element(
      "tr",
      { className: `lane ${hasFocus ? "focus" : ""}`, onclick: () => send({ focusLane: lane }) },
      element("th", {}, element("button", { title: "Move the focus here" }, String(lane))),
      element("th", {}, thread),
      element("th", {}, isActive ? line : `${line} (divergent)`),
      ...values.map((value) => element("td", { className: /^-?nan$/i.test(value) ? "nan" : "" }, value)),
    ),
  );
  const top = element("tr", {}, ...["Lane", "Thread", "Line"].map((name) => element("th", {}, name)), ...headings);
  return [
    element("h3", {}, heading),
    ...problems.map((problem) => element("p", { className: "problem" }, problem)),
    element("table", {}, element("thead", {}, top), element("tbody", {}, ...rows)),
  ];
}

window.addEventListener("message", (update: MessageEvent<Update<LanesContent>>) => show(update, render));
announceReady();
