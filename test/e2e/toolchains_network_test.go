//go:build linux && toolchains

package e2e

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"net/http/cgi"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"testing/fstest"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/image"
	"github.com/sandq/sandq/internal/template"
	"github.com/sandq/sandq/internal/testenv"
)

func tree(pairs ...string) fs.FS {
	files := fstest.MapFS{}
	for i := 0; i < len(pairs); i += 2 {
		files[pairs[i]] = &fstest.MapFile{Data: []byte(pairs[i+1]), Mode: 0o644}
	}
	return files
}

// mirror is a Python index, an npm registry and a git server, each with something named greet.
func mirror(t *testing.T) http.Handler {
	var wheel, module bytes.Buffer
	zipped := zip.NewWriter(&wheel)
	testenv.Must(t, zipped.AddFS(tree("greet.py", "word = 'pip'", "greet-1.0.dist-info/RECORD", "",
		"greet-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: greet\nVersion: 1.0\n",
		"greet-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")))
	testenv.Must(t, zipped.Close())
	packed := gzip.NewWriter(&module)
	files := tar.NewWriter(packed)
	testenv.Must(t, files.AddFS(tree("package/index.js", "console.log('npm')", "package/package.json", `{"name": "greet", "version": "1.0.0"}`)))
	testenv.Must(t, files.Close())
	testenv.Must(t, packed.Close())
	repositories := t.TempDir()
	create := exec.Command("sh", "-ec", "git init -q greet; cd greet; echo git > word; git add word; git -c user.name=t -c user.email=t@t.test commit -qm word")
	create.Dir = repositories
	testenv.Must(t, create.Run())
	git, err := exec.LookPath("git")
	testenv.Must(t, err)

	mux := http.NewServeMux()
	serve := func(path, kind string, content func(*http.Request) string) {
		mux.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", kind)
			_, _ = io.WriteString(w, content(r))
		})
	}
	serve("/word", "text/plain", func(*http.Request) string { return "curl\n" })
	serve("/simple/greet/", "text/html", func(*http.Request) string { return `<a href="/greet-1.0-py3-none-any.whl">greet</a>` })
	serve("/greet-1.0-py3-none-any.whl", "application/zip", func(*http.Request) string { return wheel.String() })
	serve("/greet.tgz", "application/gzip", func(*http.Request) string { return module.String() })
	serve("/npm/greet", "application/json", func(r *http.Request) string {
		scheme := map[bool]string{false: "http", true: "https"}[r.TLS != nil]
		return fmt.Sprintf(`{"name": "greet", "dist-tags": {"latest": "1.0.0"},
			"versions": {"1.0.0": {"name": "greet", "version": "1.0.0", "dist": {"tarball": "%s://%s/greet.tgz"}}}}`, scheme, r.Host)
	})
	mux.Handle("/git/", &cgi.Handler{Path: git, Args: []string{"http-backend"}, Root: "/git", Env: []string{"GIT_PROJECT_ROOT=" + repositories, "GIT_HTTP_EXPORT_ALL=1"}})
	return mux
}

// selfSigned returns the settings of a server at an address, and the certificate to trust.
func selfSigned(t *testing.T, address net.IP) (*tls.Config, string) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	testenv.Must(t, err)
	own := &x509.Certificate{
		Subject: pkix.Name{CommonName: "mirror"}, IPAddresses: []net.IP{address}, IsCA: true, BasicConstraintsValid: true,
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
	}
	der, err := x509.CreateCertificate(rand.Reader, own, own, key.Public(), key)
	testenv.Must(t, err)
	return &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}}, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}

const mirrorTemplates = `templates:
  default:
    python_packages: [greet==1.0]
    setup_env: {PIP_INDEX_URL: "%[1]s/simple"}
    setup_network: {allow: [%[2]q]}
    pool: {min: 0}
  misspelt:
    python_packages: [great]
    setup_env: {PIP_INDEX_URL: "%[1]s/simple"}
    setup_network: {allow: [%[2]q]}
    pool: {min: 0}
  tools:
    image: {packages: [curl, git, npm, python3-pip]}
    network: {allow: [%[2]q, %[3]q]}
    pool: {min: 0}
`

func TestToolchainsReachAMirrorThroughTheProxy(t *testing.T) {
	handler := mirror(t)
	plain, secure, unlisted := outerServer(t, handler), outerServer(t, handler), outerServer(t, handler)
	var certificate string
	secure.TLS, certificate = selfSigned(t, secure.Listener.Addr().(*net.TCPAddr).IP)
	unlisted.TLS = secure.TLS
	plain.Start()
	secure.StartTLS()
	unlisted.StartTLS()
	s := private(t, fmt.Sprintf(mirrorTemplates, plain.URL, plain.Listener.Addr(), secure.Listener.Addr()))
	templates, err := template.Load(s.dir + "/templates.yaml")
	testenv.Must(t, err)
	for _, name := range []string{"default", "tools"} { // a client would not wait that long
		_, err := image.Build(t.Context(), templates[name].Source.Packages, image.DefaultCacheDir(), slog.Default())
		testenv.Must(t, err)
	}

	t.Run("python_packages", func(t *testing.T) {
		expect(t, s.run(t, python("import greet, os; print(greet.word, os.getenv('http_proxy'))")), api.StatusSucceeded, "pip None\n")
		if failure := s.failure(t, "misspelt", api.CodeSetupFailed); !strings.Contains(failure.Message, "No matching distribution found for great") {
			t.Error(failure.Message)
		}
	})
	// Each is told where the mirror is and to trust it, and nothing of a proxy.
	for tool, script := range map[string]string{
		"curl": `curl -fsS --cacert ca.pem $URL/word`,
		"git":  `git -c http.sslCAInfo=ca.pem clone -q $URL/git/greet && cat greet/word`,
		"pip":  `pip install -q --retries 0 --cert ca.pem -i $URL/simple greet && python3 -c 'import greet; print(greet.word)'`,
		"npm":  `npm install --no-audit --no-update-notifier --fetch-retries 0 --cafile ca.pem --registry $URL/npm greet >&2 && node -r greet -e 0`,
	} {
		t.Run(tool, func(t *testing.T) {
			run := func(url string) *api.Job {
				return s.run(t, api.JobRequest{Template: "tools", Shell: &script, Env: map[string]string{"URL": url}, Files: map[string]api.File{"ca.pem": {Text: &certificate}}})
			}
			expect(t, run(plain.URL), api.StatusSucceeded, tool+"\n")
			expect(t, run(secure.URL), api.StatusSucceeded, tool+"\n")
			refused := run(unlisted.URL)
			expect(t, refused, api.StatusFailed, "")
			t.Logf("a refusal reads: %s", refused.Stderr)
		})
	}
}

// This waits out the real pause, of a minute.
func TestToolchainsSetupThatFailedIsTriedAgain(t *testing.T) {
	tarball, err := testenv.DefaultImage()
	testenv.Must(t, err)
	var tries atomic.Int64
	flaky := outerServer(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if tries.Add(1) == 1 {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	flaky.Start()
	source := &site{address: flaky.Listener.Addr().String()}
	s := private(t, fmt.Sprintf("templates:\n  default: {image: {tarball: %q}, setup_network: {allow: [%q]}, setup: [%q], pool: {min: 0}}",
		tarball, source.address, source.get("/")+"; echo done > /state"))
	s.failure(t, "default", api.CodeSetupFailed)
	s.failure(t, "default", api.CodeSetupFailed)
	if tries.Load() != 1 {
		t.Fatalf("%d tries came without a pause", tries.Load())
	}
	for deadline := time.Now().Add(5 * time.Minute); time.Now().Before(deadline); time.Sleep(time.Second) {
		if job, err := s.Run(t.Context(), shell("cat /state")); err == nil {
			expect(t, job, api.StatusSucceeded, "done\n")
			return
		}
	}
	t.Fatalf("the template takes no job after %d tries", tries.Load())
}
