# Builds a C or C++ program.
# Usage: build-c.sh OUTPUT SOURCE [FLAG...]
out=$1 source=./$2
shift 2

# attempt runs a compiler with the arguments, under each standard until one accepts
# the source. The oldest is first, as it compiles fastest and reserves the fewest
# names. The variable diagnostics gets the messages of the attempt with the fewest errors.
attempt() {
	case $1 in
	*.c) compiler=gcc standards='gnu17 gnu2x' ;;
	*) compiler=g++ standards='gnu++17 gnu++2b gnu++2a' ;;
	esac
	diagnostics='' fewest='' last_place=''
	for standard in $standards; do
		messages=$($compiler -O2 -std="$standard" -DONLINE_JUDGE -pthread "$@" 2>&1) && diagnostics=$messages && return
		# GCC leaves the column out on very long lines.
		errors=$(printf '%s\n' "$messages" | grep -aE '^[^ ].*:[0-9]+:([0-9]+:)? (fatal )?error: ')
		if [ -z "$errors" ]; then
			# The source is not at fault: the link failed, or the compiler lacks this standard.
			case $messages in *unrecognized*-std=*) [ -z "$diagnostics" ] || continue ;; esac
			diagnostics=$messages fewest=0
			return 1
		fi
		count=$(printf '%s\n' "$errors" | wc -l) place=${errors%%error: *}
		[ "$count" -gt "${fewest:-$count}" ] || diagnostics=$messages fewest=$count
		# A fault that two standards share is one under the third too.
		[ "$place" != "$last_place" ] || break
		last_place=$place
	done
	return 1
}

finish() {
	[ -z "$diagnostics" ] || printf '%s\n' "$diagnostics" >&2
	exit "$1"
}

attempt "$source" -o "$out" "$@" -lm && finish 0
[ "$fewest" = 0 ] || finish 1

# Something is undefined. The other sources become a library, from which the linker
# takes only what is missing. So a file that the code includes, one with a main of
# its own and one that does not compile do no harm.
first_diagnostics=$diagnostics broken='' members=0
rm -f "$out.a"
for other in ./*.c* ./*/*.c* ./*/*/*.c*; do
	case $source:$other in *.c:*.c | *.cpp:*.c | *.cpp:*.cpp | *.cpp:*.cc | *.cpp:*.cxx) ;; *) continue ;; esac
	[ -f "$other" ] && [ "$other" != "$source" ] || continue
	object=$out-$members.o
	if attempt "$other" -iquote . -c -o "$object" "$@"; then
		objcopy --weaken-symbol=main "$object" && ar rcs "$out.a" "$object" && members=$((members + 1))
	else
		broken="$broken$diagnostics
"
	fi
done
diagnostics=$first_diagnostics
[ "$members" -gt 0 ] && attempt "$source" -o "$out" "$out.a" "$@" -lm && finish 0
diagnostics=$broken$diagnostics
finish 1
