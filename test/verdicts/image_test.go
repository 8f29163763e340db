//go:build linux

package verdicts

import (
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/template"
)

// wheelFiles are the content of a wheel, which zipWheel makes.
var wheelFiles = map[string]string{
	"source/greet.py":                     "word = 'hello'\n",
	"source/greet-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: greet\nVersion: 1.0\n",
	"source/greet-1.0.dist-info/WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
	"source/greet-1.0.dist-info/RECORD":   "",
}

const (
	zipWheel   = "set -e; (cd source; zip -qr ../greet-1.0-py3-none-any.whl .)\n"
	installIt  = "pip install -q --no-index greet-1.0-py3-none-any.whl; python -c 'import greet; print(greet.word)'"
	pipAWheel  = zipWheel + installIt
	venvAWheel = zipWheel + "python -m venv env; . env/bin/activate\n" + installIt
)

func TestImageHasOrdinaryDataAndCommands(t *testing.T) {
	check(t, []program{
		{name: "time zones", language: "bash", code: "TZ=Asia/Tokyo date -d @0 +%H", stdout: "09\n"},
		{name: "python", language: "bash", code: "python -c 'print(1)'", stdout: "1\n"},
		{name: "pip", language: "bash", code: pipAWheel, files: wheelFiles, stdout: "hello\n", only: []way{bare, cold, session}},
		{name: "venv", language: "bash", code: venvAWheel, files: wheelFiles, stdout: "hello\n", only: []way{cold}},
		{name: "small commands", language: "bash", stdout: "text/plain\n", code: `set -e
hash apt-get awk curl make openssl patch perl ps pydoc3 useradd wget
echo text > f; zip -qm f.zip f; unzip -q f.zip; bzip2 f; bunzip2 f.bz2; xz f; unxz f.xz; file -b --mime-type f`},
		{name: "data", stdout: "9 22 6 font/woff2 True\n", code: `import datetime, mimetypes, socket, ssl, zoneinfo
print(datetime.datetime.fromtimestamp(0, zoneinfo.ZoneInfo("Asia/Tokyo")).hour, socket.getservbyname("ssh"), socket.getprotobyname("tcp"),
      mimetypes.guess_type("a.woff2")[0], len(ssl.create_default_context().get_ca_certs()) > 50)`},
		{name: "standard library", stdout: "ok\n", code: `import bz2, ctypes, curses, dbm.gnu, ensurepip, lzma, readline, sqlite3, tkinter, turtle, uuid, venv
print("ok")`},
		{name: "setuptools adds nothing to the start", code: `import sys; print("_distutils_hack" in sys.modules and sys.version_info < (3, 12))`, stdout: "False\n"},
	})
}

func TestPipInstallsForAnyUserInBothImages(t *testing.T) {
	t.Parallel()
	for name, user := range map[string]string{api.DefaultTemplate: "1000", template.Polyglot: "nobody"} {
		p := program{language: "bash", code: pipAWheel, files: wheelFiles, stdout: "hello\n"}
		request := p.request()
		request.Template, request.User = name, user
		p.expect(t, resultOf(t, run(t, request)))
	}
}
