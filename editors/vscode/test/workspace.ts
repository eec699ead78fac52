// The files that the tests open in the editor.

import { execFileSync } from "node:child_process";
import * as fs from "node:fs";
import * as os from "node:os";
import * as path from "node:path";

export const ROOT = path.resolve(__dirname, "../../../..");
export const WARPSTUB = process.env.WARPSTUB ?? "warpstub";

export function dataFile(name: string): string {
  return path.join(ROOT, "tests/data", name);
}

export function sourceFile(name: string): string {
  const folder = ["gpu", "cases", "checks"].find((folder) =>
    fs.existsSync(path.join(ROOT, "tests/programs", folder, name)),
  );
  return path.join(ROOT, "tests/programs", folder ?? "", name);
}

/** The number of the one line of a test program that holds the text. */
export function lineOf(source: string, text: string): number {
  const lines = fs.readFileSync(sourceFile(source), "utf8").split("\n");
  const [found, ...others] = lines.flatMap((line, index) => (line.includes(text) ? [index + 1] : []));
  if (!found || others.length) throw new Error(`${source} must have exactly one line with ${text}`);
  return found;
}

/** What bitreverse.cu computes. */
export function reversed(byte: number): number {
  return parseInt(Array.from(byte.toString(2).padStart(8, "0")).reverse().join(""), 2);
}

export function makeWorkspace(...files: string[]): string {
  const folder = path.join(fs.mkdtempSync(path.join(os.tmpdir(), "warpstub-editor-")), "workspace");
  fs.mkdirSync(path.join(folder, ".vscode"), { recursive: true });
  for (const file of files) fs.copyFileSync(file, path.join(folder, path.basename(file)));
  return folder;
}

/** Builds bitreverse.cu in a folder, against the stand-in driver, and returns the environment that it needs. */
export function buildOnStandIn(folder: string): Record<string, string> {
  const script = "import json; from tests.harness import standin; print(json.dumps(standin()[1]))";
  const environment = JSON.parse(execFileSync("python3", ["-c", script], { cwd: ROOT, encoding: "utf8" })) as Record<
    string,
    string
  >;
  const linking = [
    "-cudart",
    "none",
    "-cudadevrt",
    "none",
    "--no-device-link",
    `-L${environment.LD_LIBRARY_PATH ?? ""}`,
    "-l:libcuda.so.1",
  ];
  execFileSync("nvcc", ["-g", "-G", "-arch=sm_90", "-no-compress", "bitreverse.cu", ...linking, "-o", "bitreverse"], {
    cwd: folder,
  });
  return environment;
}
