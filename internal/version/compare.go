package version

import (
	"fmt"
	"slices"
)

// Before reports whether a server's version, such as 2.9.10, is below one such as
// 2.11. One that cannot be read is not.
func Before(found, needed string) bool {
	var have, want [2]int
	if _, err := fmt.Sscanf(found, "%d.%d", &have[0], &have[1]); err != nil {
		return false
	}
	_, _ = fmt.Sscanf(needed, "%d.%d", &want[0], &want[1])
	return slices.Compare(have[:], want[:]) < 0
}
