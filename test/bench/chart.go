package main

import (
	"fmt"
	"strings"
	"time"
)

// phases name the stretches between a boot's milestones. The colours stay apart for readers who are colour-blind.
var phases = []struct{ name, colour string }{
	{"firmware, GRUB", "#999999"}, {"kernel, initramfs", "#56b4e9"}, {"to containerd", "#e69f00"}, {"to the kubelet", "#cc79a7"},
	{"to the pod", "#009e73"},
}

// chart draws each boot as a bar, in SVG.
func chart(boots []boot) string {
	const left, longest, top, row, bar, width = 60, 540, 44, 36, 24, 760
	var slowest time.Duration
	for _, b := range boots {
		slowest = max(slowest, b.pod)
	}
	x := func(at time.Duration) float64 { return left + longest*float64(at)/float64(slowest) }
	var svg strings.Builder
	height := top + row*len(boots) + 32
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13">
<rect width="100%%" height="100%%" fill="white"/>
<text x="8" y="24" font-weight="bold">From power-on to the first pod, under emulation, and the bytes read from the disk</text>
`, width, height)
	for i, b := range boots {
		y, marks := top+row*i, []time.Duration{0, b.kernel, b.systemd, b.containerd, b.kubelet, b.pod}
		fmt.Fprintf(&svg, "<text x=\"8\" y=\"%d\">%s</text>\n", y+17, b.side)
		for n, phase := range phases {
			fmt.Fprintf(&svg, "<rect x=\"%.1f\" y=\"%d\" width=\"%.1f\" height=\"%d\" fill=%q/>\n",
				x(marks[n]), y, x(marks[n+1])-x(marks[n]), bar, phase.colour)
		}
		fmt.Fprintf(&svg, "<text x=\"%.1f\" y=\"%d\">%.0f s, %.0f MB</text>\n", x(b.pod)+8, y+17, b.pod.Seconds(), float64(b.bytesRead)/mb)
	}
	for n, phase := range phases {
		at := left + 136*n
		fmt.Fprintf(&svg, "<rect x=\"%d\" y=\"%d\" width=\"12\" height=\"12\" fill=%q/><text x=\"%d\" y=\"%d\">%s</text>\n",
			at, height-24, phase.colour, at+16, height-13, phase.name)
	}
	return svg.String() + "</svg>\n"
}
