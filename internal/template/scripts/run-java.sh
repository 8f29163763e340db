# Runs the class that build-java.sh noted, with a heap and stacks that fit the limits.
# Usage: run-java.sh CLASSES MEMORY_MB STACK_MB CPUS [ARGUMENT...]
classes=$1 memory=$2 stack=$3 cpus=$4
shift 4
read -r main <"$classes/main-class" || exit

# The JVM itself takes the rest. The young generation is small, because a large array must fit in the old generation.
heap=$((memory - 48 - memory / 32))
heap=$((heap > memory / 2 ? heap : memory / 2))
young=$((heap < 512 ? heap * 128 : 65536))

# The process may have got less than was asked for, as on a small machine.
real=$(ulimit -s)
[ "$real" = unlimited ] || [ "$stack" -le $((real / 1024)) ] 2>/dev/null || stack=$((real / 1024))
# Endless recursion must meet the end of the stack before that of the memory. The JVM takes at most 1 GiB.
stack=$((stack < memory / 2 ? stack : memory / 2))
stack=$((stack < 1024 ? stack : 1024))

# With reserved pages, a stack's overflow takes five times the stack's own memory.
exec java -XX:MaxRAM="$heap"m -XX:MaxRAMPercentage=100 -XX:MinRAMPercentage=100 -XX:InitialRAMPercentage=25 -Xmn"$young"k \
	-XX:ActiveProcessorCount="$cpus" -XX:+UseSerialGC -Xss"$stack"m -XX:StackReservedPages=0 -ea -DONLINE_JUDGE=true \
	-Dfile.encoding=UTF-8 -Dstdout.encoding=UTF-8 -Dstderr.encoding=UTF-8 -cp "$classes" "$main" "$@"
