package template

import (
	"slices"
	"testing"
)

func TestSplitPreloadTellsOwnModulesFromUsualOnes(t *testing.T) {
	for _, named := range [][]string{nil, {"numpy", "json"}} {
		resolved := Default()
		if err := (entry{Preload: named}).resolveWarm(&resolved); err != nil {
			t.Fatal(err)
		}
		if usual, own := resolved.SplitPreload(); !slices.Equal(usual, usualModules) || !slices.Equal(own, named) {
			t.Errorf("preload %q gives %q and %q", named, usual, own)
		}
	}
}
