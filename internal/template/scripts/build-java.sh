# Compiles a Java program, and notes the class that holds main in CLASSES/main-class.
# Usage: build-java.sh CLASSES SOURCE MEMORY_MB JAVA_TYPES_AWK [FLAG...]
classes=$1 name=$2 source=./$2 memory=$3 outliner=$4
shift 4
# The flags are kept one on a line, since the shell has only one list.
newline='
'
flags=$(IFS=$newline && printf %s "$*")

# outline sets the four variables that java-types.awk describes.
outline() {
	{ read -r public; read -r holder; read -r fallback; IFS= read -r tops; } <<END
$(LC_ALL=C awk "$outliner" "$1")
END
}

compile() (
	IFS=$newline
	set -f
	javac -J-XX:MaxRAM="$memory"m -J-XX:MaxRAMPercentage=70 -J-XX:+UseSerialGC -J-XX:TieredStopAtLevel=1 \
		-encoding UTF-8 -d "$classes" $flags "$named" "$@" 2>&1
)

finish() {
	[ -z "$diagnostics" ] || printf '%s\n' "$diagnostics" >&2
	[ "$1" = 0 ] || exit "$1"
	printf '%s\n' "${main:-$otherwise}" >"$classes/main-class"
	exit
}

outline "$source"
main=$holder otherwise=$fallback own=$tops named=$source
mkdir -p "$classes" || exit
# javac wants a public type in a file of its name.
if [ -n "$public" ] && [ "./$public.java" != "$source" ]; then
	named=$classes/$public.java
	cp "$source" "$named" || exit
fi
if [ -z "$otherwise" ]; then
	# There is no named type. In a session, an earlier job's class must not stand in.
	otherwise=${name%.java}
	rm -f "$classes/$otherwise.class"
fi

# javac finds the files that are named after the classes that the code uses.
diagnostics=$(compile)
status=$?
case $status:$main:$diagnostics in
0::*) ;;
*'cannot find symbol'* | *'does not exist'* | *'cannot access'*) ;;
*) finish "$status" ;;
esac

# A class or main is missing, so the other files are needed, but for any that repeat a type of the code.
set --
found=$main
for other in ./*.java ./*/*.java ./*/*/*.java; do
	[ -f "$other" ] && [ "$other" != "$source" ] || continue
	outline "$other"
	for top in $tops; do
		case $own in *" $top "*) continue 2 ;; esac
	done
	set -- "$@" "$other"
	[ -n "$main" ] || case $found:$holder in :* | *:Main) found=$holder ;; esac
done
[ $# -gt 0 ] || finish "$status"
first_diagnostics=$diagnostics
diagnostics=$(compile "$@") && main=$found && finish 0
# Code that compiles by itself can still have a main that only the JVM recognizes.
[ "$status" = 0 ] && diagnostics=$first_diagnostics
finish "$status"
