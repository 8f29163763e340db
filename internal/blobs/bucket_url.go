package blobs

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"github.com/minio/minio-go/v7/pkg/s3utils"

	"github.com/sandq/sandq/api"
)

const (
	bucketURLForm = "s3://[KEY:SECRET@]BUCKET[/FOLDER][?endpoint=https://HOST:PORT&region=REGION&max_mb=N]"
	// defaultBucketMB is what the fleet may store in a bucket whose URL does not say: 1 TiB.
	defaultBucketMB = 1 << 20
)

// BucketURL says where in an S3-compatible store the fleet's objects are.
type BucketURL struct {
	// MaxBytes is how much the fleet may store there.
	MaxBytes int64

	whole                  string
	endpoint               *url.URL
	bucket, folder, region string
	// login is nil if the daemons find their credentials as AWS's own tools do.
	login *url.Userinfo
}

// ParseBucketURL reads the setting --s3-url. Its errors show no part of the secret.
func ParseBucketURL(text string) (*BucketURL, error) {
	parsed, err := url.Parse(text)
	if err != nil || parsed.Scheme != "s3" || s3utils.CheckValidBucketName(parsed.Host) != nil || strings.Contains(parsed.Path, "@") {
		return nil, fmt.Errorf("write it as %s, with any / in the secret as %%2F", bucketURLForm)
	}
	query, err := url.ParseQuery(parsed.RawQuery)
	if err != nil {
		return nil, fmt.Errorf("its query is malformed; write it as %s", bucketURLForm)
	}
	for name := range query {
		if name != "endpoint" && name != "region" && name != "max_mb" {
			return nil, fmt.Errorf("it has the unknown option %s; write it as %s", api.Quote(name), bucketURLForm)
		}
	}
	b := &BucketURL{whole: text, bucket: parsed.Host, folder: strings.Trim(parsed.Path, "/"), region: query.Get("region"), login: parsed.User}
	b.endpoint, err = url.Parse(cmp.Or(query.Get("endpoint"), "https://s3.amazonaws.com"))
	if err != nil || b.endpoint.Scheme != "http" && b.endpoint.Scheme != "https" || b.endpoint.Host == "" || strings.Trim(b.endpoint.Path, "/") != "" {
		return nil, errors.New("its endpoint must be http://HOST[:PORT] or https://HOST[:PORT]")
	}
	maxMB, err := strconv.ParseInt(cmp.Or(query.Get("max_mb"), strconv.Itoa(defaultBucketMB)), 10, 64)
	if err != nil || maxMB < 1 || maxMB > 1<<32 {
		return nil, errors.New("its max_mb must be a whole number of MiB above 0")
	}
	b.MaxBytes = maxMB << 20
	return b, nil
}

// id stays the same when the credentials, the size or the endpoint change, so a store can move to another address.
func (b *BucketURL) id() string {
	sum := sha256.Sum256([]byte(b.bucket + "/" + b.folder))
	return hex.EncodeToString(sum[:4])
}

// String names the bucket without its credentials.
func (b *BucketURL) String() string {
	return fmt.Sprintf("the bucket %s at %s", b.bucket, b.endpoint.Host)
}
