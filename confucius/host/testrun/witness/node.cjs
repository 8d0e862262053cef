// Loaded into each Node.js process on the way to Jest, which then calls it with its results.
const fs = require("fs");
const path = require("path");

const repo = fs.readFileSync(path.join(__dirname, "repo"), "utf8").trim();
const relative = (file) => (file.startsWith(repo + "/") ? file.slice(repo.length + 1) : file);
const say = (...cells) =>
  fs.appendFileSync(path.join(__dirname, "record"), cells.map((cell) => cell.replace(/\s+/g, " ")).join("\t") + "\n");

if (/(^|\/)jest(\.js)?$/.test(process.argv[1] || "") && (process.env.NODE_OPTIONS || "").includes(__filename)) {
  process.argv.splice(2, 0, "--testResultsProcessor=" + __filename);
  process.env.NODE_OPTIONS = process.env.NODE_OPTIONS.replace(" --require " + __filename, "");
  if (!process.env.NODE_OPTIONS) delete process.env.NODE_OPTIONS;
}

module.exports = (results) => {
  for (const suite of results.testResults) {
    const file = relative(suite.testFilePath);
    say("collected", file);
    if (suite.testExecError) say("test", file, "ERROR");
    for (const test of suite.testResults) {
      say("test", file + "::" + test.fullName, { passed: "PASSED", failed: "FAILED" }[test.status] || "SKIPPED");
    }
  }
  return results;
};
