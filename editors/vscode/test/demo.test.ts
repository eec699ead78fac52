import * as path from "node:path";
import { it } from "node:test";
import { Background, startBrowser } from "./browser";
import { sees } from "./editor";
import { lineOf, ROOT } from "./workspace";

it("opens the demo inside the recorded kernel", async () => {
  const demo = new Background(path.join(ROOT, "scripts/demo-vscode"), [], { BROWSER: "echo" });
  const browser = await startBrowser();
  try {
    const page = await browser.newPage();
    await page.goto(await demo.expect(/file:\S+\.html/));
    await page.getByRole("button", { name: "Step Back" }).waitFor({ timeout: 120_000 });
    await sees(page.locator(".statusbar"), "block (0,0,0), thread (0,0,0)");
    await sees(page.locator(".statusbar"), `Ln ${lineOf("bitreverse.cu", "int index = threadIdx.x")},`);
  } finally {
    await browser.close();
    await demo.stop();
  }
});
