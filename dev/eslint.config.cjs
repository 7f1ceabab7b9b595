// This is CommonJS because only `require` looks in NODE_PATH, where lint.py puts the packages.
const js = require("@eslint/js");
const globals = require("globals");

const editor = { LGraphNode: "readonly", LiteGraph: "readonly" };

module.exports = [js.configs.recommended, { languageOptions: { globals: { ...globals.browser, ...editor } } }];
