// What `warpstub check` has found, read from its JSON or from the text of a stop.

const VERSION = 1;
const TITLES: Partial<Record<string, string>> = {
  out_of_bounds: "Access out of bounds",
  use_after_free: "Use after free",
  not_finite: "NaN or infinity",
  race: "Race on shared memory",
};

export interface Place {
  file: string;
  line: number;
}

/** Each stack has only the frames that have a line, innermost first. */
export interface Problem {
  text: string;
  stack: Place[];
  other?: { label: string; stack: Place[] };
  allocated?: Place[];
  freed?: Place[];
  launched?: Place[];
}

export interface Outcome {
  problems: Problem[];
  /** How many kernels had the checks, and why others had none. */
  coverage: string[];
  isComplete: boolean;
}

type Frames = { file: unknown; line: unknown }[];
type Access = { frames: Frames; block: number[]; thread: number[] };
type Coverage = { covered_kernels: number; uncovered: Record<string, { kernels: number }> };

interface Finding {
  kind: string;
  summary: string;
  kernel: string;
  place: Access;
  other: Access | null;
  allocation: { allocated_by: Frames; freed_by: Frames | null } | null;
  launched_by: Frames;
  operands: string[];
  notes: string[];
  ranks: number[];
}

interface Report {
  version: unknown;
  processes: { gpu: { fault: { exception: string; cause?: string; frames: Frames; check?: Finding } | null } | null }[];
  notes: string[];
  findings?: Finding[];
  checked?: { checks: string[]; kernels: Coverage; parts: Coverage; problems: string[] };
}

function placesOf(frames: Frames): Place[] {
  return frames.flatMap(({ file, line }) =>
    typeof file === "string" && Number.isInteger(line) ? [{ file, line: Number(line) }] : [],
  );
}

const threadOf = ({ block, thread }: Access) => `block (${block.join()}), thread (${thread.join()})`;
const otherLabel = (isRace: boolean) => (isRace ? "The other access" : "The value comes from here");

function problemOf(finding: Finding): Problem {
  const { kind, kernel, summary, place, other, allocation, operands, notes, ranks } = finding;
  const lines = [
    `${TITLES[kind] ?? kind} in ${kernel}: ${summary.trim()}.`,
    `In ${threadOf(place)}${ranks.length ? `, rank ${ranks.join(", ")}` : ""}.`,
    ...(operands.length ? [`Operands: ${operands.join(", ")}.`] : []),
    ...notes.map((note) => `Note: ${note}.`),
  ];
  return {
    text: lines.join("\n"),
    stack: placesOf(place.frames),
    other: other ? { label: otherLabel(kind === "race"), stack: placesOf(other.frames) } : undefined,
    allocated: placesOf(allocation?.allocated_by ?? []),
    freed: placesOf(allocation?.freed_by ?? []),
    launched: placesOf(finding.launched_by),
  };
}

function outcomeOf({ processes, notes, findings = [], checked }: Report): Outcome {
  // A program can fault before any check finds something.
  const faults = processes.flatMap(({ gpu }) => (gpu?.fault && !gpu.fault.check ? [gpu.fault] : []));
  const problems = [
    ...findings.map(problemOf),
    ...faults.map(({ exception, cause, frames }) => ({
      text: cause ? `${exception}: ${cause}.` : exception,
      stack: placesOf(frames),
    })),
  ];
  if (!checked) return { problems, coverage: [], isComplete: true };
  const { checks, kernels, parts } = checked;
  const launched = Object.values(kernels.uncovered).reduce((sum, gap) => sum + gap.kernels, kernels.covered_kernels);
  const gaps = [
    ...Object.keys(kernels.uncovered).map((reason) => `Not checked: ${reason}.`),
    ...Object.keys(parts.uncovered).map((reason) => `Checked in part: ${reason}.`),
    ...checked.problems.map((problem) => `Problem: ${problem}.`),
    // These say that the time was up, or that some programs were not watched.
    ...(problems.length ? [] : notes.filter((note) => /^warpstub: (?!no GPU fault)/.test(note))),
  ];
  const count = `Checked ${kernels.covered_kernels} of ${launched} kernels for ${checks.join(", ")}.`;
  return { problems, coverage: [count, ...gaps], isComplete: launched > 0 && !gaps.length };
}

export function readReport(json: string, name: string): Outcome {
  const refuse = (reason: string, cause?: unknown) =>
    new Error(`${name} ${reason}. Write a report with: warpstub check --json -o FILE -- COMMAND`, { cause });
  let report: Report | null;
  try {
    report = JSON.parse(json.replace(/^\ufeff/, "")) as Report | null;
  } catch (error) {
    throw refuse("is not JSON", error);
  }
  if (typeof report?.version !== "number" || !Array.isArray(report.processes)) throw refuse("is not from warpstub");
  if (report.version !== VERSION) {
    throw new Error(`${name} has version ${report.version}, and this extension reads ${VERSION}. Upgrade it.`);
  }
  if (!report.checked && !report.findings) throw refuse("is a report of a run with no checks");
  try {
    return outcomeOf(report);
  } catch (error) {
    throw refuse("is damaged", error);
  }
}

/** Reads `cuda status`, if a check has stopped the warp. It names files without their folders. */
export function readStop(status: string): Problem | undefined {
  const pattern = /^(.*) at (.*), (block \(.*\), thread \(.*\))\n(.*\n)([^]*?)The warp has stopped before the access/;
  const [, title, own = "", thread, summary = "", details = ""] = pattern.exec(status) ?? [];
  if (!title) return undefined;
  const placeIn = (text: string, before: string): Place[] => {
    const [, file, line] = new RegExp(String.raw`${before}((?:(?! at ).)+?):(\d+)\b`, "m").exec(text) ?? [];
    return file ? [{ file, line: Number(line) }] : [];
  };
  const other = placeIn(summary, String.raw`(?:^the \w+|values|seen|matrices) at `);
  return {
    text: `${title}: ${summary}In ${thread}.\n${details.replace(/^Launched at .*\n/m, "")}`.trimEnd(),
    stack: placeIn(own, "^"),
    other: { label: otherLabel(title.startsWith("Race")), stack: other },
    allocated: placeIn(summary, "allocated at "),
    freed: placeIn(summary, "freed at "),
    launched: placeIn(details, "^Launched at "),
  };
}
