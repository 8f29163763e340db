# Runs a JavaScript program, with a heap and a stack that fit the limits.
# Usage: run-node.sh SCRATCH SOURCE MEMORY_MB STACK_MB NODE_MODULES_JS [ARGUMENT...]
scratch=$1 source=$2 memory=$3 stack=$4 preload=$5
shift 5
set -- "$source" "$@"

# Only a program with one of these words can be an ES module.
if grep -qwE 'await|import|export' "$source" && printf '%s\n' "$preload" 2>/dev/null >"$scratch-$$.cjs"; then
	set -- --require "$scratch-$$.cjs" "$@"
fi

# V8 collects more often as the heap nears its limit. With that at the job's own, a
# program that needs too much is killed for memory before V8 aborts it.
young=$((memory / 64 < 1 ? 1 : memory / 64 > 16 ? 16 : memory / 64))
case $NODE_OPTIONS in
*space?size*) ;;
*) set -- --max-old-space-size="$memory" --max-semi-space-size="$young" "$@" ;;
esac

# The process may have got less than was asked for.
real=$(ulimit -s)
[ "$real" = unlimited ] || [ "$stack" -le $((real / 1024)) ] 2>/dev/null || stack=$((real / 1024))
# Endless recursion must meet V8's limit before the end of the real stack, or of the memory. V8 takes less than 2 GiB.
stack=$((stack < memory / 2 ? stack : memory / 2))
stack=$((stack < 2048 ? stack : 2048))
# V8 gets 7/8 of that, in KiB.
exec node --stack-size=$((stack * 896)) "$@"
