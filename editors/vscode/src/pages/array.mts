// The page with an array's heat map and table.

import type { ArrayAction, ArrayContent, HeatMap, Tile, Update } from "./contents.js";
import { announceReady, editor, element, show } from "./page.mjs";

const MARKS = { nan: "#ff1744", infinite: "#ff9100" };
const LONGER_SIDE = 256;

const send = (action: ArrayAction) => editor.postMessage(action);

/** The scale goes from dark to light blue, so that the marks stand out from all of it. */
function colour(tile: NonNullable<Tile>, { least, most }: HeatMap): string {
  if (typeof tile === "string") return MARKS[tile];
  const share = most > least ? (tile / 2 - least / 2) / (most / 2 - least / 2) : 0.5;
  return `hsl(${230 - 45 * share} 70% ${15 + 72 * share}%)`;
}

function picture(map: HeatMap): HTMLElement {
  const [width, height] = [map.tiles[0]?.length ?? 1, map.tiles.length];
  const canvas = element("canvas", { width, height, title: "Click to move the table here" });
  const side = Math.min(24, Math.floor(LONGER_SIDE / Math.max(width, height)));
  Object.assign(canvas.style, { width: `${width * side}px`, height: `${height * side}px` });
  const pen = canvas.getContext("2d");
  for (const [down, row] of map.tiles.entries()) {
    for (const [across, tile] of row.entries()) {
      if (!pen || tile === null) continue;
      pen.fillStyle = colour(tile, map);
      pen.fillRect(across, down, 1, 1);
    }
  }
  canvas.onclick = ({ offsetX, offsetY }) =>
    send({
      firstRow: Math.floor(offsetY / side) * map.tileRows,
      firstColumn: Math.floor(offsetX / side) * map.tileColumns,
    });
  return canvas;
}

function legend(map: HeatMap): HTMLElement {
  const entry = (tile: NonNullable<Tile>, text: string) => {
    const swatch = element("span", { className: "swatch" });
    swatch.style.background = colour(tile, map);
    return element("div", {}, swatch, text);
  };
  const isMean = map.tileRows * map.tileColumns > 1;
  return element(
    "div",
    {},
    ...[map.least, map.most].map((end) => entry(end, String(Number(end.toPrecision(6))))),
    entry("nan", "NaN"),
    entry("infinite", "infinity"),
    isMean ? `Each square is the mean of ${map.tileRows} × ${map.tileColumns} elements. One NaN marks it.` : "",
  );
}

function field(content: ArrayContent, name: keyof ArrayAction, label: string): HTMLElement {
  const input = element("input", { type: "number", min: "0", value: String(content[name]) });
  input.onchange = () => send({ [name]: Number(input.value) });
  return element("label", {}, label, input);
}

function table({ cells, firstRow, firstColumn }: ArrayContent): HTMLElement {
  const mark = (text: string) => (text === "NaN" ? "nan" : text.endsWith("Infinity") ? "infinite" : "");
  const headings = (cells[0] ?? []).map((_, across) => element("th", {}, String(firstColumn + across)));
  const rows = cells.map((row, down) => {
    const values = row.map((text) => element("td", { className: mark(text) }, text));
    return element("tr", {}, element("th", {}, String(firstRow + down)), ...values);
  });
  const top = element("tr", {}, element("th", {}), ...headings);
  return element("table", {}, element("thead", {}, top), element("tbody", {}, ...rows));
}

function render(content: ArrayContent): Node[] {
  const fields = [
    field(content, "columns", `${content.rows} ×`),
    field(content, "firstRow", "from row"),
    field(content, "firstColumn", "column"),
  ];
  return [
    element("h3", {}, content.heading),
    element("p", {}, content.summary),
    element("div", { className: "beside" }, picture(content.heatMap), legend(content.heatMap)),
    element("p", { className: "beside" }, ...fields),
    table(content),
  ];
}

window.addEventListener("message", (update: MessageEvent<Update<ArrayContent>>) => show(update, render));
announceReady();
