//go:build linux

package hostids

import (
	"fmt"

	"github.com/moby/sys/user"
)

// idRange is count ids from first.
type idRange struct{ first, count int64 }

func (r idRange) overlaps(other idRange) bool {
	return r.first < other.first+other.count && other.first < r.first+r.count
}

// reserved are the host's ids that sandboxes use.
var reserved = []idRange{{Root, lowIDs}, {hostHigh, firstOwner + ownerIDs - hostHigh}}

// grant is an entry of an account file.
type grant struct {
	path, name string
	ids        idRange
}

// Check returns an error if the account files in a folder such as /etc give out an id that sandboxes use.
func Check(etc string) error {
	for _, g := range readGrants(etc) {
		for _, used := range reserved {
			if g.ids.overlaps(used) {
				return fmt.Errorf("%s gives %q an id from %d to %d, which sandboxes use: give it another", g.path, g.name, used.first, used.first+used.count-1)
			}
		}
	}
	return nil
}

// readGrants ignores errors, because a file that is missing gives out no ids.
func readGrants(etc string) (grants []grant) {
	users, _ := user.ParsePasswdFile(etc + "/passwd")
	for _, u := range users {
		grants = append(grants, grant{etc + "/passwd", u.Name, idRange{int64(u.Uid), 1}})
	}
	groups, _ := user.ParseGroupFile(etc + "/group")
	for _, g := range groups {
		grants = append(grants, grant{etc + "/group", g.Name, idRange{int64(g.Gid), 1}})
	}
	for _, path := range []string{etc + "/subuid", etc + "/subgid"} {
		ranges, _ := user.ParseSubIDFile(path)
		for _, r := range ranges {
			grants = append(grants, grant{path, r.Name, idRange{r.SubID, r.Count}})
		}
	}
	return grants
}
