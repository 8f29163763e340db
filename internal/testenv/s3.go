//go:build linux

package testenv

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/devstack"
)

const s3Key = "sandq"

// S3 is a SeaweedFS server on loopback, with one bucket. It lives as long as a test.
type S3 struct {
	*devstack.Process
	Bucket, Secret string

	dir, endpoint string
	args          []string
}

// StartS3 starts the server that "make setup-tests" has installed.
func StartS3(t testing.TB) *S3 {
	t.Helper()
	s := &S3{Bucket: "test-bucket", Secret: api.NewID(), dir: t.TempDir()}
	identities := fmt.Sprintf(`{"identities": [{"name": "test", "actions": ["Admin"], "credentials": [{"accessKey": %q, "secretKey": %q}]}]}`, s3Key, s.Secret)
	Must(t, os.WriteFile(filepath.Join(s.dir, "s3.json"), []byte(identities), 0o600))
	port := Port(t)
	s.endpoint = fmt.Sprint("127.0.0.1:", port)
	s.args = []string{
		"server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.peers=none",
		"-master.volumeSizeLimitMB=1024", "-volume.max=100", "-volume.minFreeSpace=1MiB", "-filer.localSocket=filer.sock",
		"-s3", "-s3.config=s3.json", "-s3.localSocket=s3.sock", "-s3.port.iceberg=0", fmt.Sprint("-s3.port=", port),
	}
	for _, name := range []string{"master.port", "master.port.grpc", "volume.port", "volume.port.grpc", "filer.port", "filer.port.grpc", "s3.port.grpc"} {
		s.args = append(s.args, fmt.Sprintf("-%s=%d", name, Port(t)))
	}
	s.Restart(t)
	t.Cleanup(func() { s.Kill() })
	return s
}

// URL returns the value for --s3-url.
func (s *S3) URL() string {
	return fmt.Sprintf("s3://%s:%s@%s?endpoint=http://%s", s3Key, s.Secret, s.Bucket, s.endpoint)
}

// Restart kills the server if it runs, and starts it on the same ports and data.
func (s *S3) Restart(t testing.TB) {
	t.Helper()
	if s.Process != nil {
		s.Kill()
	}
	goMod, err := exec.Command("go", "env", "GOMOD").Output()
	Must(t, err)
	cmd := exec.Command(filepath.Join(filepath.Dir(string(goMod)), ".tools/s3/bin/weed"), s.args...)
	cmd.Dir, cmd.Env = s.dir, []string{"HOME=" + s.dir}
	s.Process, err = devstack.StartProcess(t.Context(), cmd, filepath.Join(s.dir, "log"), s.tryWrite)
	if err != nil {
		t.Fatalf(`start the S3 server, which "make setup-tests" installs: %v`, err)
	}
}

func (s *S3) tryWrite(ctx context.Context) error {
	transport, err := minio.DefaultTransport(false)
	if err != nil {
		return err
	}
	defer transport.CloseIdleConnections()
	client, err := minio.New(s.endpoint, &minio.Options{Creds: credentials.NewStaticV4(s3Key, s.Secret, ""), Transport: transport, MaxRetries: 1})
	if err != nil {
		return err
	}
	_ = client.MakeBucket(ctx, s.Bucket, minio.MakeBucketOptions{}) // it exists after a restart
	_, err = client.PutObject(ctx, s.Bucket, "ready", strings.NewReader("yes"), 3, minio.PutObjectOptions{})
	return err
}
