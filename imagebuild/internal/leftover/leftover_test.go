package leftover

import (
	"testing"
	"testing/fstest"
)

func TestHostIDIsALeftoverUnlessAPoolNeedsIt(t *testing.T) {
	for cache, want := range map[string]int{"": 1, "tank": 0} {
		root := fstest.MapFS{"etc/hostid": {Data: []byte{1, 2, 3, 4}}, "etc/zfs/zpool.cache": {Data: []byte(cache)}}
		if found, err := Find(root, nil); err != nil || len(found) != want {
			t.Errorf("with the pools %q: got %v, %v", cache, found, err)
		}
	}
}
