// Decides what the words in the search box match.

// Returns a test of whether an item has every word in the search box. `textsOf` gives an item's { names, prose }.
// A word must start a word of the text, so "mul" does not find "simulator" or "accumulate". Names run their words
// together, so in a name it may also end one: "mul" finds "matmul".
function searchFilter(textsOf) {
  const words = (address().get("q") ?? "").split(/\s+/).filter(Boolean);
  const patterns = words.map((word) => new RegExp(escapedForRegExp(word), "gi"));
  if (patterns.length === 0) return () => true;
  return (item) => {
    const { names, prose } = textsOf(item);
    return patterns.every((pattern) => hasMatch(names, pattern, startsOrEndsWord) || hasMatch(prose, pattern, startsWord));
  };
}

const escapedForRegExp = (text) => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");

// Tells whether the pattern occurs in the text at a place that `accepts` agrees to.
function hasMatch(text, pattern, accepts) {
  for (const match of text.matchAll(pattern)) {
    if (accepts(text, match.index, match.index + match[0].length)) return true;
  }
  return false;
}

const startsWord = (text, start) => isBetweenWords(text, start);
const startsOrEndsWord = (text, start, end) => isBetweenWords(text, start) || isBetweenWords(text, end);

// Two characters of one word. A word also ends where "MatMul", "HTPGraph" and "pool2d" change their kind of character.
const INSIDE_WORD = /^(?:\p{L}\p{Ll}|\p{Lu}\p{Lu}(?!\p{Ll})|\d\d)/u;

const isBetweenWords = (text, position) => position === 0 || !INSIDE_WORD.test(text.slice(position - 1, position + 2));
