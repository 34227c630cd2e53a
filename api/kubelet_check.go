package api

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	kubelet "k8s.io/kubelet/config/v1beta1"
	"k8s.io/utils/cpuset"
)

// The rules are those at which each supported kubelet exits. Those that turn on a feature gate are left to the kubelet itself.

// ownedByAgent maps the kubelet fields that a user cannot set to the remedy.
var ownedByAgent = map[string]string{
	"apiVersion":               "remove it",
	"kind":                     "remove it",
	"containerRuntimeEndpoint": "remove it: the kubelet uses the image's containerd",
	"registerWithTaints":       "list them under `taints`",
}

// Typed returns the settings in the kubelet's own type. A value that does not fit it, which no checked one has, is left out.
func (k KubeletSettings) Typed() *kubelet.KubeletConfiguration {
	var typed kubelet.KubeletConfiguration
	_ = json.Unmarshal(encode(map[string]json.RawMessage(k)), &typed)
	return &typed
}

// CheckMerged judges all of a node's settings together, where each part has been checked by itself.
func (k KubeletSettings) CheckMerged() Problems {
	c := &checker{}
	r := kubeletRules{c, "kubelet.", k, k.Typed()}
	r.combinations()
	r.evictions()
	reservesCPU := r.ReservedSystemCPUs != "" || isPositive(r.KubeReserved["cpu"]) || isPositive(r.SystemReserved["cpu"])
	r.needs(r.CPUManagerPolicy == "static" && !reservesCPU, "cpuManagerPolicy", "reservedSystemCPUs, or cpu under kubeReserved")
	return c.problems
}

func (k KubeletSettings) check(c *checker, field string) {
	r := kubeletRules{c, field + ".", k, k.Typed()}
	for _, name := range slices.Sorted(maps.Keys(k)) {
		if remedy := ownedByAgent[name]; remedy != "" {
			r.add(name, "is set by the agent", remedy)
		}
	}
	if r.CgroupDriver != "" && r.CgroupDriver != "systemd" {
		r.add("cgroupDriver", "must match containerd's", "remove it, or use systemd")
	}
	r.ranges()
	r.choices()
	r.quantities()
	r.evictions()
	r.combinations()
}

type kubeletRules struct {
	checker *checker
	prefix  string
	written KubeletSettings
	*kubelet.KubeletConfiguration
}

func (r kubeletRules) add(name, cause, remedy string) { r.checker.add(r.prefix+name, cause, remedy) }

func (r kubeletRules) require(name, value string, ok bool, form string) {
	r.checker.require(r.prefix+name, value, ok, form)
}

func (r kubeletRules) needs(lacks bool, name, other string) {
	if lacks {
		r.add(name, "needs "+other, "set that beside it")
	}
}

func (r kubeletRules) ranges() {
	const port, many = 65535, math.MaxInt64
	limits := map[string][2]int64{
		"port": {0, port}, "readOnlyPort": {0, port}, "healthzPort": {0, port}, "oomScoreAdj": {-1000, 1000},
		"imageGCHighThresholdPercent": {0, 100}, "imageGCLowThresholdPercent": {0, 100},
		"iptablesDropBit": {0, 31}, "iptablesMasqueradeBit": {0, 31},
		"maxPods": {0, many}, "podsPerCore": {0, many}, "maxOpenFiles": {0, many}, "nodeLeaseDurationSeconds": {0, many},
		"eventBurst": {0, many}, "eventRecordQPS": {0, many}, "kubeAPIBurst": {0, many}, "kubeAPIQPS": {0, many},
		"registryBurst": {0, many}, "registryPullQPS": {0, many}, "nodeStatusMaxImages": {-1, many},
		"maxParallelImagePulls": {1, many}, "containerLogMaxFiles": {2, many}, "containerLogMaxWorkers": {1, many},
	}
	for _, name := range slices.Sorted(maps.Keys(limits)) {
		least, most := limits[name][0], limits[name][1]
		form := fmt.Sprintf("%d to %d", least, most)
		if most == many {
			form = fmt.Sprintf("%d or more", least)
		}
		if value, err := strconv.ParseInt(string(r.written[name]), 10, 64); err == nil {
			r.require(name, fmt.Sprint(value), least <= value && value <= most, form)
		}
	}
	if factor := r.MemoryThrottlingFactor; factor != nil {
		r.require("memoryThrottlingFactor", fmt.Sprint(*factor), *factor > 0 && *factor <= 1, "a number above 0, and up to 1")
	}
	r.checker.duration(r.prefix+"containerLogMonitorInterval", r.ContainerLogMonitorInterval, 3*time.Second)
	if period := r.ShutdownGracePeriod; period.Duration != 0 {
		r.checker.duration(r.prefix+"shutdownGracePeriod", &period, time.Second)
	}
	if period := r.ShutdownGracePeriodCriticalPods; period.Duration != 0 {
		r.checker.duration(r.prefix+"shutdownGracePeriodCriticalPods", &period, time.Second)
	}
}

func (r kubeletRules) choices() {
	choose := func(name, value string, allowed ...string) {
		if value != "" {
			oneOf(r.checker, r.prefix+name, value, allowed...)
		}
	}
	choose("cpuManagerPolicy", r.CPUManagerPolicy, "none", "static")
	choose("memoryManagerPolicy", r.MemoryManagerPolicy, "None", "Static")
	choose("topologyManagerPolicy", r.TopologyManagerPolicy, "none", "best-effort", "restricted", "single-numa-node")
	choose("topologyManagerScope", r.TopologyManagerScope, "container", "pod")
	choose("hairpinMode", r.HairpinMode, "promiscuous-bridge", "hairpin-veth", "none")
	choose("memorySwap.swapBehavior", r.MemorySwap.SwapBehavior, "NoSwap", "LimitedSwap", "UnlimitedSwap")
	choose("authorization.mode", string(r.Authorization.Mode), "Webhook", "AlwaysAllow")
	choose("configMapAndSecretChangeDetectionStrategy", string(r.ConfigMapAndSecretChangeDetectionStrategy), "Watch", "Cache", "Get")
	choose("tlsMinVersion", r.TLSMinVersion, "VersionTLS13", "VersionTLS12", "VersionTLS11", "VersionTLS10")
	for i, scope := range r.EnforceNodeAllocatable {
		choose(index("enforceNodeAllocatable", i), scope,
			"pods", "system-reserved", "kube-reserved", "system-reserved-compressible", "kube-reserved-compressible", "none")
	}
	for i, name := range r.TLSCipherSuites {
		// The kubelet also knows the ChaCha20 suites by their former, shorter names.
		known := slices.ContainsFunc(append(tls.CipherSuites(), tls.InsecureCipherSuites()...), func(suite *tls.CipherSuite) bool {
			return suite.Name == name || strings.HasSuffix(name, "_POLY1305") && suite.Name == name+"_SHA256"
		})
		r.require(index("tlsCipherSuites", i), name, known, "a name such as TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256")
	}
}

func (r kubeletRules) quantities() {
	reservations := func(name string, reserved map[string]string) {
		for _, key := range slices.Sorted(maps.Keys(reserved)) {
			if oneOf(r.checker, r.prefix+name+"."+key, key, "cpu", "memory", "ephemeral-storage", "pid") {
				r.require(name+"."+key, reserved[key], isQuantity(reserved[key]), "a quantity such as 500m, 1G or 1Gi")
			}
		}
	}
	reservations("kubeReserved", r.KubeReserved)
	reservations("systemReserved", r.SystemReserved)
	if size := r.ContainerLogMaxSize; size != "" {
		_, err := resource.ParseQuantity(size)
		r.require("containerLogMaxSize", size, err == nil, "a quantity such as 10Mi")
	}
	r.require("reservedSystemCPUs", r.ReservedSystemCPUs, isCPUList(r.ReservedSystemCPUs), "a list of CPUs such as 0-1,4")
	if dir := r.PodLogsDir; dir != "" {
		r.require("podLogsDir", dir, path.IsAbs(dir) && path.Clean(dir) == dir, "an absolute path with no slash at its end")
	}
}

func isQuantity(text string) bool {
	quantity, err := resource.ParseQuantity(text)
	return err == nil && quantity.Sign() >= 0
}

func isPositive(text string) bool {
	quantity, err := resource.ParseQuantity(text)
	return err == nil && quantity.Sign() > 0
}

// The parser lists each CPU of a range, so a huge number must not reach it.
var hugeNumber = regexp.MustCompile(`[0-9]{5}`)

func isCPUList(text string) bool {
	if len(text) > 4096 || hugeNumber.MatchString(text) {
		return false
	}
	_, err := cpuset.Parse(text)
	return err == nil
}
