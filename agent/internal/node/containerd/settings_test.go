package containerd

import "testing"

func TestSettingsOfBothConfigVersionsAreRead(t *testing.T) {
	for _, dump := range []string{
		"[plugins.'io.containerd.grpc.v1.cri']\nsandbox_image = 'pause:1'\ncni.bin_dir = '/usr/lib/cni/'",
		"[plugins.'io.containerd.cri.v1.images']\npinned_images.sandbox = 'pause:1'\n" +
			"[plugins.'io.containerd.cri.v1.runtime']\ncni.bin_dirs = ['/usr/lib/cni', '/b']\ncontainerd.runtimes.runc.runtime_type = 'a'",
	} {
		if got, err := parseSettings(dump); err != nil || got.Sandbox != "pause:1" || got.PluginDir != "/usr/lib/cni" {
			t.Errorf("got %+v, %v from:\n%s", got, err, dump)
		}
	}
}
