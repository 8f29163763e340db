package cpushare

// A session that uses busyLoad CPUs is busy.
const busyLoad = 0.05

// busyAmong returns the sessions that want more CPU time, as far as their use shows. On a crowded worker
// each gets little, so a session also counts if it uses a fair part of what its weight would give it.
func busyAmong(meters []*meter, load float64) (busy []*meter) {
	const leastLoad, fairPart = 0.02, 0.25
	var activeWeight float64
	for _, m := range meters {
		if m.load > load/1000 {
			activeWeight += m.weight
		}
	}
	for _, m := range meters {
		usesItsShare := load >= leastLoad && m.load > load/1000 && m.load*activeWeight >= fairPart*load*m.weight
		if m.load >= busyLoad || usesItsShare {
			busy = append(busy, m)
		}
	}
	return busy
}

func tenantsOf(meters []*meter) map[string]float64 {
	tenants := map[string]float64{}
	for _, m := range meters {
		tenants[m.Tenant] = m.TenantWeight
	}
	return tenants
}

func sum(weights map[string]float64) (total float64) {
	for _, weight := range weights {
		total += weight
	}
	return total
}

// weights divides the weight of all sessions among the tenants of the busy ones, and each tenant's part among
// its busy sessions by their limits. A session that is not busy gets what it would get if it were.
func weights(meters, busy []*meter, slots int) map[*meter]float64 {
	tenantWeights := sum(tenantsOf(busy))
	busyCPUs, isBusy := map[string]float64{}, map[*meter]bool{}
	for _, m := range busy {
		busyCPUs[m.Tenant] += m.CPUs
		isBusy[m] = true
	}
	result := make(map[*meter]float64, len(meters))
	for _, m := range meters {
		allTenants, tenantCPUs := tenantWeights, busyCPUs[m.Tenant]
		if tenantCPUs == 0 {
			allTenants += m.TenantWeight
		}
		if !isBusy[m] {
			tenantCPUs += m.CPUs
		}
		cpus := float64(slots) * m.TenantWeight / allTenants * m.CPUs / tenantCPUs
		result[m] = weightPerCPU * min(cpus, max(m.CPUs, 1))
	}
	return result
}
