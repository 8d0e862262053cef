// Loaded into every Node.js process of the tests. Jest also calls it with its results.
const fs = require("fs");
const path = require("path");

const repo = fs.readFileSync(path.join(__dirname, "repo"), "utf8").trim();
const relative = (file) => (file.startsWith(repo + "/") ? file.slice(repo.length + 1) : file);
const say = (...cells) =>
  fs.appendFileSync(path.join(__dirname, "record"), cells.map((cell) => cell.replace(/\s+/g, " ")).join("\t") + "\n");

if (!process.env.CONFUCIUS_IN_JEST) {
  if (/(^|\/)jest(\.js)?$/.test(process.argv[1] || "")) {
    process.env.CONFUCIUS_IN_JEST = "1";
    process.argv.splice(2, 0, "--testResultsProcessor=" + __filename);
    say("began");
  }
  const exit = process.exit;
  process.exit = function (...status) {
    const caller = /\(?(?:file:\/\/)?(\/[^():]+):\d+/.exec(String(new Error().stack).split("\n")[2] || "");
    if (caller && relative(caller[1]) !== relative(process.argv[1] || "")) {
      say("meddled", "the code under test ends the process", relative(caller[1]));
    }
    return exit.apply(process, status);
  };
}

function passedUnasserted(suite) {
  try {
    const jest = path.resolve(fs.realpathSync(process.argv[1]), "../../package.json");
    const [major, minor] = JSON.parse(fs.readFileSync(jest, "utf8")).version.split(".").map(Number);
    const text = fs.readFileSync(suite.testFilePath, "utf8");
    // Older releases do not count assertions, and none counts another library's.
    if (major * 100 + minor < 2905 || !/\bexpect\(.*\)\.to[A-Z]/.test(text)) return false;
    return suite.numPassingTests > 0 && suite.testResults.every((test) => !test.numPassingAsserts);
  } catch (error) {
    return false;
  }
}

module.exports = (results) => {
  for (const suite of results.testResults) {
    const file = relative(suite.testFilePath);
    say("collected", file);
    if (suite.testExecError) say("test", file, "ERROR");
    for (const test of suite.testResults) {
      say("test", file + "::" + test.fullName, { passed: "PASSED", failed: "FAILED" }[test.status] || "SKIPPED");
    }
    if (passedUnasserted(suite)) say("unasserted", file);
  }
  if (results.testResults.length) say("ended");
  return results;
};
