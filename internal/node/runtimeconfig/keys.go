package runtimeconfig

import (
	"slices"
	"strings"
	"sync"
	"time"
)

// containerd 2 has split the CRI plugin of 1.x into three.
const (
	criPlugin     = "io.containerd.grpc.v1.cri"
	runtimePlugin = "io.containerd.cri.v1.runtime"
	imagesPlugin  = "io.containerd.cri.v1.images"
)

// kind is what a key holds, in the words of an error.
type kind string

const (
	flag     kind = "true or false"
	number   kind = "a whole number"
	text     kind = "text in quotes"
	duration kind = "a duration in quotes, such as '5m'"
	list     kind = "a list"
	// anything also stands for every key below it.
	anything kind = "anything"
)

// key is one setting under plugins, by its paths in containerd 1.7 and in 2.x. A * stands for any name.
// A release line that lacks the setting has no path.
type key struct {
	inOne, inTwo []string
	kind         kind
}

// newestKnown is the minor release of containerd 2 that knownKeys was last compared with.
const newestKnown = 4

var knownKeys = sync.OnceValue(func() []key {
	return slices.Concat(
		moved(criPlugin, flag, "disable_tcp_service enable_tls_streaming"),
		moved(criPlugin, text, `stream_server_address stream_server_port x509_key_pair_streaming.tls_cert_file
			x509_key_pair_streaming.tls_key_file`),
		moved(criPlugin, duration, "stream_idle_timeout"),

		moved(imagesPlugin, flag, "image_pull_with_sync_fs"),
		moved(imagesPlugin, number, "max_concurrent_downloads stats_collect_period"),
		moved(imagesPlugin, duration, "image_pull_progress_timeout"),
		moved(imagesPlugin, text, "registry.config_path image_decryption.key_model"),
		moved(imagesPlugin, anything, "registry.configs.*.auth registry.auths registry.headers"),

		moved(runtimePlugin, flag, `enable_selinux disable_apparmor restrict_oom_score_adj disable_proc_mount enable_cdi
			tolerate_missing_hugetlb_controller disable_hugetlb_controller device_ownership_from_security_context
			ignore_image_defined_volumes netns_mounts_under_state_dir enable_unprivileged_ports enable_unprivileged_icmp
			cni.setup_serially cni.use_internal_loopback containerd.ignore_blockio_not_enabled_errors
			containerd.ignore_rdt_not_enabled_errors `+
			ofHandlers("privileged_without_host_devices privileged_without_host_devices_all_devices_allowed")),
		moved(runtimePlugin, number, "selinux_category_range max_container_log_line_size cni.max_conf_num "+anyHandler+"cni_max_conf_num"),
		moved(runtimePlugin, duration, "drain_exec_sync_io_timeout"),
		moved(runtimePlugin, text, "unset_seccomp_profile cni.conf_dir cni.conf_template cni.ip_pref containerd.default_runtime_name "+
			ofHandlers("runtime_type runtime_path base_runtime_spec cni_conf_dir snapshotter")),
		moved(runtimePlugin, list, "cdi_spec_dirs ignore_deprecation_warnings "+ofHandlers("pod_annotations container_annotations")),
		moved(runtimePlugin, anything, anyHandler+"options"),

		[]key{
			{pathIn(criPlugin, "sandbox_image"), pathIn(imagesPlugin, "pinned_images.sandbox"), text},
			{pathIn(criPlugin, "containerd.snapshotter"), pathIn(imagesPlugin, "snapshotter"), text},
			{pathIn(criPlugin, "containerd.discard_unpacked_layers"), pathIn(imagesPlugin, "discard_unpacked_layers"), flag},
			{pathIn(criPlugin, "containerd.disable_snapshot_annotations"), pathIn(imagesPlugin, "disable_snapshot_annotations"), flag},
			{pathIn(criPlugin, anyHandler+"sandbox_mode"), pathIn(runtimePlugin, anyHandler+"sandboxer"), text},
			{[]string{"io.containerd.internal.v1.restart"}, []string{"io.containerd.monitor.container.v1.restart"}, anything},
			{[]string{"io.containerd.monitor.v1.cgroups"}, []string{"io.containerd.monitor.task.v1.cgroups"}, anything},
		},

		onlyInOne(`systemd_cgroup disable_cgroup containerd.no_pivot containerd.default_runtime containerd.untrusted_workload_runtime `+
			ofHandlers("runtime_engine runtime_root")),
		onlyInTwo(imagesPlugin, "pinned_images runtime_platforms concurrent_layer_fetch_buffer use_local_image_pull"),
		onlyInTwo(runtimePlugin, "stats_collect_period stats_retention_period enable_criu enable_experimental_restore_via_create "+
			ofHandlers("cgroup_writable io_type disable_pause_image_pull")),
	)
})

var topLevelKeys = strings.Fields(`version root state temp plugin_dir debug disabled_plugins required_plugins plugins oom_score cgroup
	proxy_plugins timeouts imports stream_processors grpc ttrpc metrics`)

func pathIn(plugin, dotted string) []string {
	return append([]string{plugin}, strings.Split(dotted, ".")...)
}

const anyHandler = "containerd.runtimes.*."

func ofHandlers(names string) string {
	return anyHandler + strings.Join(strings.Fields(names), " "+anyHandler)
}

// moved lists keys that have kept their path, within that plugin.
func moved(plugin string, holds kind, paths string) (keys []key) {
	for path := range strings.FieldsSeq(paths) {
		keys = append(keys, key{pathIn(criPlugin, path), pathIn(plugin, path), holds})
	}
	return keys
}

func onlyInOne(paths string) (keys []key) {
	for path := range strings.FieldsSeq(paths) {
		keys = append(keys, key{inOne: pathIn(criPlugin, path), kind: anything})
	}
	return keys
}

func onlyInTwo(plugin, paths string) (keys []key) {
	for path := range strings.FieldsSeq(paths) {
		keys = append(keys, key{inTwo: pathIn(plugin, path), kind: anything})
	}
	return keys
}

func (k kind) holds(value any) bool {
	switch value := value.(type) {
	case bool:
		return k == flag || k == anything
	case int64:
		return k == number || k == anything
	case []any:
		return k == list || k == anything
	case string:
		_, err := time.ParseDuration(value)
		return k == text || k == anything || k == duration && (err == nil || value == "")
	}
	return k == anything
}
