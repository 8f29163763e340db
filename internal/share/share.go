// Package share divides a bounded resource among tenants, with no configuration for each.
//
// A tenant may hold at most N times what would still be free. So one that is alone gets most
// of the resource, none gets all of it, and the shares shrink as more tenants come.
package share

// Ratio is the usual multiple. It gives a tenant that is alone 80%.
const Ratio = 4

// Room returns how much more a tenant that holds some amount may take of what is free, under the
// usual Ratio. It is below 0 if the tenant is above its share.
func Room(held, free int64) int64 { return (Ratio*free - held) / (Ratio + 1) }
