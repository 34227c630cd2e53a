package versions

import "testing"

func TestAVendorsBuildCountsAsItsReleaseAndACandidateAsBelowIt(t *testing.T) {
	for have, want := range map[string]bool{
		"1.7.27": false, "1.7.27-1": false, "1.7.27~ds1": false, "v1.7.27-eks-aeac579": false, "1.7.27-0ubuntu2~22.04.1": false,
		"1.7.28-rc.1": false, "1.7.27-rc.3": true, "1.7.27~rc3+ds1": true, "1.7.27-beta": true, "1.7.26-99": true, "unknown": true,
	} {
		if IsOlder(have, "1.7.27") != want {
			t.Errorf("want %s below 1.7.27: %t", have, want)
		}
	}
	if !IsOlder("2.0.0-rc.9", "2.0.0-rc.10") {
		t.Error("candidates are compared as text")
	}
}
