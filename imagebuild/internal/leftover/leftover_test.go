package leftover

import (
	"testing"
	"testing/fstest"
)

func TestHostIDOfAPoolIsFoundButNotForRemoval(t *testing.T) {
	for cache, needed := range map[string]bool{"": false, "tank": true} {
		root := fstest.MapFS{"etc/hostid": {Data: []byte{1, 2, 3, 4}}, "etc/zfs/zpool.cache": {Data: []byte(cache)}}
		if found, err := Find(root, nil); err != nil || len(found) != 1 || (found[0].Remedy != "") != needed {
			t.Errorf("with the pools %q: got %#v, %v", cache, found, err)
		}
		if found, err := Find(root, map[string]string{"/etc/hostid": "a digest"}); err != nil || found != nil {
			t.Errorf("with the pools %q and the Image's own id: got %#v, %v", cache, found, err)
		}
	}
}
