package worker

import "cmp"

// jobWeights sets the CPU weight of the pool's sandboxes. It is for one goroutine.
type jobWeights struct {
	sandboxes func() (ids []string)
	setWeight func(id string, weight float64) error
	// changed has the sandboxes whose weight is not the usual 1.
	changed map[string]float64
}

func (j *jobWeights) set(weight float64) {
	if weight == 1 && len(j.changed) == 0 {
		return
	}
	changed := map[string]float64{}
	for _, id := range j.sandboxes() {
		present := cmp.Or(j.changed[id], 1)
		if present != weight && j.setWeight(id, weight) == nil { // it fails while the sandbox starts or ends
			present = weight
		}
		if present != 1 {
			changed[id] = present
		}
	}
	j.changed = changed
}
