// For the page's TypeScript; tools/lint-page runs it.
const js = require("@eslint/js");
const typescript = require("typescript-eslint");

module.exports = typescript.config(
  js.configs.recommended,
  typescript.configs.recommendedTypeChecked,
  {
    languageOptions: { parserOptions: { project: true } },
    rules: {
      eqeqeq: "error",
      "max-lines": ["error", 350],
      "max-lines-per-function": ["error", 70],
      "@typescript-eslint/no-non-null-assertion": "error",
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({
          property,
          message: "Names from a trace must stay text: use dom.ts.",
        })),
      ],
    },
  },
);
