# Builds a Go program, with the other files of its package.
# Usage: build-go.sh OUTPUT SOURCE [FLAG...]
out=$1 source=./$2
shift 2
# The flags are kept one on a line, since the shell has only one list.
newline='
'
IFS=$newline
flags=$*

# Go's stacks double, so its own limit of 1 GB ends them at 512 MiB. This file, which
# exists only for the compiler, raises that limit to the process's.
stack=./0_sandq_stack.go
printf '%s\n' 'package main
import (sandqDebug "runtime/debug"; sandqSyscall "syscall")
var _ = func() int {
	var limit sandqSyscall.Rlimit
	if sandqSyscall.Getrlimit(sandqSyscall.RLIMIT_STACK, &limit) != nil || limit.Cur < 1<<30 || limit.Cur > 1<<40 {
		return 0
	}
	return sandqDebug.SetMaxStack(int(limit.Cur))
}()' >"$out.go"
printf '{"Replace": {"%s": "%s"}}' "$stack" "$out.go" >"$out.json"
build() (
	set -f
	go build -overlay "$out.json" -o "$out" $flags "$source" "$stack" "$@"
)

set -- ./*.go
[ $# -gt 1 ] || { build; exit; }

# Go's own listing leaves out tests, and files for other systems or build tags.
listed=$(GO111MODULE=off go list -e -f '{{range .GoFiles}}{{println .}}{{end}}{{range .CgoFiles}}{{println .}}{{end}}' . 2>/dev/null)
has_main() { grep -qE '(^|;)[[:space:]]*func[[:space:]]+main[[:space:]]*\(' "$1"; }
set --
while IFS= read -r other; do
	other=./$other
	[ -f "$other" ] && [ "$other" != "$source" ] && grep -qE '^[[:space:]]*package[[:space:]]+main\b' "$other" || continue
	has_main "$other" && has_main "$source" || set -- "$@" "$other"
done <<END
$listed
END
[ $# -gt 0 ] || { build; exit; }

# The others may be data that does not compile, which matters only if the code needs them.
diagnostics=$(build "$@" 2>&1) || build 2>/dev/null || { printf '%s\n' "$diagnostics" >&2; exit 1; }
