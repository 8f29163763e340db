package script

import (
	"strings"
	"testing"
)

func TestPruneKeepsOnlyWhatAScriptReachesAndEveryLineNumber(t *testing.T) {
	// The lines that start with x must go.
	const lua = `local state = {}
xlocal unused_constant = 1
xlocal unused_table = {
x  only_for_unused = {},
x}
local function leaf() return 1 end
xlocal function only_for_unused() return 2 end
x-- unused is named here, and in no code.
xlocal function unused()
x  if state then
x    return only_for_unused()
x  end
xend
local function branch()

  return leaf()
end
xlocal function recursive() return recursive() end
local function passed() end
if state then
  pcall(passed)
else
  branch()
end
`
	var source, want strings.Builder
	for line := range strings.Lines(lua) {
		code, goes := strings.CutPrefix(line, "x")
		source.WriteString(code)
		if goes {
			code = "\n"
		}
		want.WriteString(code)
	}
	if got, _ := prune(source.String()); got != want.String() {
		t.Errorf("got\n%s\nwant\n%s", got, &want)
	}
}
