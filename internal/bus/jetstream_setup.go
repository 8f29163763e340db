package bus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandq/sandq/internal/codec"
)

// The streams, and the subjects that they store under. No tenant may subscribe to those.
const (
	OutputStream  = "SANDQ_OUTPUT"
	ResultsStream = "SANDQ_RESULTS"
	BlobsStream   = "SANDQ_BLOBS"

	OutputPrefix  = "sandq-store.output."
	ResultsPrefix = "sandq-store.result."
	BlobsPrefix   = "sandq-store.blob."
)

// Each stream has the version of what it holds in its metadata.
const (
	formatVersion = 1
	formatKey     = "sandq_format"
)

// DefaultStorageBytes is what the streams may hold together, if the server has that much.
const DefaultStorageBytes = 32 << 30

const (
	minStorageBytes = 16 << 20
	clusterReplicas = 3
	// codeNoPeers is a cluster's answer if too few of its servers can hold a stream.
	codeNoPeers jetstream.ErrorCode = 10005
)

// Streams is how the streams are set up.
type Streams struct {
	// OutputAge and ResultAge are how long each message is kept. An output stream
	// that keeps them for longer goes on doing so, until SetOutputAge.
	OutputAge, ResultAge time.Duration
	// Bytes bounds all streams together. With 0, streams keep their size, and new
	// ones get DefaultStorageBytes or as much of it as the server grants.
	Bytes int64
	// With Replicas of 0, streams keep their number, and new ones in a cluster get 3.
	Replicas int
}

func (c Streams) configs(total int64) []jetstream.StreamConfig {
	configs := []jetstream.StreamConfig{
		{Name: BlobsStream, Subjects: []string{BlobsPrefix + "*"}, MaxBytes: total / 20 * 17, Discard: jetstream.DiscardNew},
		{Name: OutputStream, Subjects: []string{OutputPrefix + "*"}, MaxBytes: total / 20 * 2, Discard: jetstream.DiscardNew, MaxAge: c.OutputAge},
		// Results are copies of the ledger's, so old ones may make way for new ones.
		{
			Name: ResultsStream, Subjects: []string{"sandq.*.result.*.*"}, MaxBytes: total / 20, Discard: jetstream.DiscardOld, MaxAge: c.ResultAge,
			SubjectTransform: &jetstream.SubjectTransformConfig{Source: "sandq.*.result.*.*", Destination: ResultsPrefix + "{{wildcard(1)}}"},
		},
	}
	for i := range configs {
		config := &configs[i]
		config.Storage, config.Replicas, config.AllowDirect = jetstream.FileStorage, c.Replicas, true
		config.Duplicates = 100 * time.Millisecond // nothing relies on it, and it may not exceed MaxAge
		config.Metadata = map[string]string{formatKey: strconv.Itoa(formatVersion)}
	}
	return configs
}

// EnsureStreams creates the streams, or brings them to these settings. On a server
// that has become too small for them, it leaves them as they are, and warns.
func (j *JetStream) EnsureStreams(ctx context.Context, c Streams) error {
	before, err := j.existingStreams(ctx)
	if err != nil {
		return err
	}
	for total := cmp.Or(c.Bytes, DefaultStorageBytes); ; total /= 2 {
		configs := c.configs(total)
		if old := before[OutputStream]; old != nil {
			// Format 1 kept all output in that stream, which therefore cannot shrink until its content has expired.
			blobs, output := &configs[0], &configs[1]
			excess := min(max(int64(old.State.Bytes)-output.MaxBytes, 0), blobs.MaxBytes/2)
			blobs.MaxBytes -= excess
			output.MaxBytes += excess
		}
		var needed int64
		for i, config := range configs {
			if existing, found := before[config.Name]; found && c.Bytes == 0 {
				configs[i].MaxBytes = existing.Config.MaxBytes
			}
			needed += configs[i].MaxBytes
		}
		err := j.ensureAll(ctx, configs)
		if !errors.Is(err, ErrFull) {
			return err
		}
		reserved, over := j.overcommitted(ctx)
		switch {
		case over && len(before) == len(configs):
			j.log.Warn("NATS has less storage than the streams may hold, so they keep their size, retention and replicas, and it may refuse data before they are full",
				"remedy", storageRemedy(reserved)+", and then restart a dispatcher, with a lower --storage-mb if the streams should shrink")
			return nil
		case over:
			return fmt.Errorf("%w; %s", err, storageRemedy(max(needed, reserved)))
		case c.Bytes != 0:
			return fmt.Errorf("%w; lower --storage-mb, or %s", err, storageRemedy(max(needed, reserved)))
		case total <= minStorageBytes:
			return fmt.Errorf("%w; %s", err, storageRemedy(needed))
		}
	}
}

func (j *JetStream) ensureAll(ctx context.Context, configs []jetstream.StreamConfig) (err error) {
	// A stream that shrinks in the first pass may make room for an earlier one in the second.
	for range 2 {
		err = nil
		for _, config := range configs {
			if failure := j.ensureStream(ctx, config); failure != nil {
				err = fmt.Errorf("set up stream %s: %w", config.Name, failure)
			}
			if err != nil && !errors.Is(err, ErrFull) {
				return err
			}
		}
		if err == nil {
			break
		}
	}
	return err
}

// existingStreams returns those that the server has, by name.
func (j *JetStream) existingStreams(ctx context.Context) (map[string]*jetstream.StreamInfo, error) {
	existing := map[string]*jetstream.StreamInfo{}
	for _, name := range []string{BlobsStream, OutputStream, ResultsStream} {
		stream, err := j.api.Stream(ctx, name)
		switch {
		case err == nil:
			existing[name] = stream.CachedInfo()
		case errors.Is(err, jetstream.ErrJetStreamNotEnabled), errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount):
			return nil, fmt.Errorf("%w; start the server with -js", err)
		case !errors.Is(err, jetstream.ErrStreamNotFound):
			return nil, classify(err)
		}
	}
	return existing, nil
}

// overcommitted returns the sum of the streams' sizes, and whether that is more than the
// server has. Such a server serves them, but refuses to change them, even to make them
// smaller. It does not tell a client its limit, so this asks for a change that changes nothing.
func (j *JetStream) overcommitted(ctx context.Context) (reserved int64, over bool) {
	existing, _ := j.existingStreams(ctx) // the caller has an error to report in any case
	for _, info := range existing {
		reserved += info.Config.MaxBytes
		_, err := j.api.UpdateStream(ctx, info.Config)
		over = over || errors.Is(classify(err), ErrFull)
	}
	return reserved, over
}

func storageRemedy(bytes int64) string {
	return fmt.Sprintf("restart NATS with a max_file_store of at least %dMB, which may exceed the free disk", (bytes+1<<20-1)>>20)
}

func (j *JetStream) ensureStream(ctx context.Context, config jetstream.StreamConfig) error {
	existing, err := j.api.Stream(ctx, config.Name)
	switch {
	case err == nil:
		info := existing.CachedInfo()
		stored, _ := strconv.Atoi(info.Config.Metadata[formatKey])
		if err := codec.CheckVersion("it", stored, formatVersion); err != nil {
			return err
		}
		config.Replicas = cmp.Or(config.Replicas, info.Config.Replicas)
		if config.Name == OutputStream {
			config.MaxAge = max(config.MaxAge, info.Config.MaxAge)
		}
		// A limit below its content would make the server delete the oldest of that.
		config.MaxBytes = max(config.MaxBytes, int64(info.State.Bytes))
	case !errors.Is(err, jetstream.ErrStreamNotFound):
		return classify(err)
	}
	if config.Replicas == 0 && j.conn.ConnectedClusterName() != "" {
		config.Replicas = clusterReplicas
	}
	_, err = j.api.CreateOrUpdateStream(ctx, config)
	refusal, refused := errors.AsType[*jetstream.APIError](err)
	switch {
	case refused && refusal.ErrorCode == codeNoPeers && strings.Contains(refusal.Description, "insufficient storage"):
		return fmt.Errorf("%w: %w", ErrFull, err)
	case refused && refusal.ErrorCode == codeNoPeers: // the rest of the cluster may be starting
		return classify(fmt.Errorf("%w; start %d NATS servers, or lower --replicas", err, config.Replicas))
	case refused && refusal.ErrorCode == jetstream.JSErrCodeStreamNameInUse: // another dispatcher was first
		return classify(err)
	case refused && refusal.Code != 503 && !errors.Is(classify(err), ErrFull):
		return err
	}
	return classify(err)
}

// SetOutputAge changes how long all output is kept. Lowering it deletes what is
// older at once. It writes nothing if the stream has that age already.
func (j *JetStream) SetOutputAge(ctx context.Context, age time.Duration) error {
	stream, err := j.api.Stream(ctx, OutputStream)
	if err != nil {
		return classify(err)
	}
	if config := stream.CachedInfo().Config; config.MaxAge != age {
		config.MaxAge = age
		_, err = j.api.UpdateStream(ctx, config)
	}
	if err = classify(err); errors.Is(err, ErrFull) {
		reserved, _ := j.overcommitted(ctx)
		return fmt.Errorf("keep output for %s: %w; %s", age, err, storageRemedy(reserved))
	}
	return err
}

// Level is how many bytes a stream holds, and how many it may.
type Level struct{ Used, Limit int64 }

// Levels returns those of the streams that refuse data when they are full. The
// error is ErrMissing if the server has lost any stream.
func (j *JetStream) Levels(ctx context.Context) (output, blobs Level, err error) {
	levels := map[string]Level{}
	for _, name := range []string{BlobsStream, ResultsStream, OutputStream} {
		stream, err := j.api.Stream(ctx, name)
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			return output, blobs, ErrMissing
		}
		if err != nil {
			return output, blobs, classify(err)
		}
		info := stream.CachedInfo()
		levels[name] = Level{Used: int64(info.State.Bytes), Limit: info.Config.MaxBytes}
	}
	return levels[OutputStream], levels[BlobsStream], nil
}
