// Lets browser.py use Playwright: each line of input names a method to call, and is answered by a
// line with its result. Objects stay here, and are known there by number.
const readline = require("node:readline");
const { chromium, firefox } = require("playwright-core");

const objects = [{ chromium, firefox, watch }];

/** Returns a function that gives what a page should never do: errors and network requests. */
function watch(page) {
  const faults = [];
  page.on("console", (message) => message.type() === "error" && faults.push(message.text()));
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("dialog", (dialog) => faults.push(`dialog: ${dialog.message()}`) && dialog.dismiss());
  page.on("request", (request) => request.isNavigationRequest() || faults.push(request.url()));
  return () => faults.splice(0);
}

function isPlain(value) {
  return Object(value) !== value || [Object, Array].includes(value.constructor);
}

async function answer({ object, path, args }) {
  let [owner, method] = [undefined, objects[object]];
  for (const name of path) [owner, method] = [method, method[name]];
  const given = args.map((arg) => (arg?.remote === undefined ? arg : objects[arg.remote]));
  const value = await method.apply(owner, given);
  return isPlain(value) ? { value } : { remote: objects.push(value) - 1 };
}

async function serve() {
  for await (const line of readline.createInterface({ input: process.stdin }))
    console.log(JSON.stringify(await answer(JSON.parse(line)).catch((e) => ({ error: e.stack }))));
  process.exit();
}

serve();
