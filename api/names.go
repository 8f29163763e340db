package api

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"strings"
)

// NewID returns a random job id.
func NewID() string { return strings.ToLower(rand.Text()) }

// ValidID reports whether s can be the id of a job, or the name of a tenant,
// template, group or worker. Such names are safe in keys, subjects and paths.
func ValidID(s string) bool {
	return len(s) >= 1 && len(s) <= 64 && !strings.ContainsFunc(s, func(r rune) bool { return !isWord(r) && r != '-' })
}

// IDRule says in words what ValidID accepts.
const IDRule = "1 to 64 letters, digits, _ or -"

// Digest returns the name of a blob with this content.
func Digest(content []byte) string {
	sum := sha256.Sum256(content)
	return FormatDigest(sum[:])
}

// FormatDigest returns the name of a blob with this SHA-256 sum.
func FormatDigest(sum []byte) string { return "sha256:" + hex.EncodeToString(sum) }

// ValidateDigest checks that a field holds the name of a blob.
func ValidateDigest(field, digest string) *Error {
	sum, ok := strings.CutPrefix(digest, "sha256:")
	if !ok || len(sum) != 2*sha256.Size || strings.Trim(sum, "0123456789abcdef") != "" {
		return Invalid(field, "is %s, which is not a digest", Quote(digest)).
			Suggest("Write \"sha256:\" and the content's SHA-256 in 64 lower-case hex digits.")
	}
	return nil
}

func isWord(r rune) bool {
	return r == '_' || r >= '0' && r <= '9' || r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z'
}
