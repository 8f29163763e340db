# Does a template's setup. The arguments are its workdir or nothing, the number
# of Python packages, those packages, and then the commands.
workdir=$1 packages=$2
shift 2

fail() {
	status=$?
	printf 'sandq: %s ended with the exit code %s\n' "$1" "$status"
	exit "$status"
}

made=
if [ -n "$workdir" ]; then
	[ -d "$workdir" ] || made=yes
	{ mkdir -p "$workdir" && cd "$workdir"; } || fail "the making of the workdir"
fi

install() {
	# Leaves only the packages among the arguments.
	place=0
	for word; do
		shift
		place=$((place + 1))
		[ "$place" -gt "$packages" ] || set -- "$@" "$word"
	done
	python3 -m pip --version >/dev/null 2>&1 || python3 -m ensurepip || {
		echo "sandq: python_packages needs an image with python3, and with pip or ensurepip"
		return 127
	}
	PIP_BREAK_SYSTEM_PACKAGES=1 PIP_ROOT_USER_ACTION=ignore PIP_DISABLE_PIP_VERSION_CHECK=1 \
		python3 -m pip install --no-cache-dir --no-input -- "$@"
}

if [ "$packages" -gt 0 ]; then
	install "$@" || fail python_packages
	shift "$packages"
fi

shell=$(command -v bash) || shell=sh
number=0
for command; do
	number=$((number + 1))
	"$shell" -e -c -- "$command" || fail "command $number of setup"
done

# A folder that is left to a job belongs to the job's user.
[ -z "$made" ] || rmdir "$workdir" 2>/dev/null || true
