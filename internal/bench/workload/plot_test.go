package workload

import (
	"bytes"
	"fmt"
	"math"
	"slices"
)

const (
	plotWidth, plotHeight = 340.0, 170.0 // of one panel's axes
	panelWidth            = 440.0
	panelHeight           = 260.0
	plotSteps             = 60

	arrivedColour, servedColour = "#c2410c", "#93c5fd"
)

// plot draws the SA's load in pairs of storms, each pair in a row and to one scale.
func plot(storms []aftermath) []byte {
	var svg bytes.Buffer
	width, height := 2*panelWidth, float64(len(storms)/2)*panelHeight+40
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%g" height="%g" font-family="sans-serif" font-size="12">`+"\n", width, height)
	fmt.Fprintf(&svg, `<rect width="%g" height="%g" fill="white"/>`+"\n", width, height)
	label(&svg, 70, 22, "start", fmt.Sprintf("Requests a second at the SA, after %d nodes are told to register again:", storms[0].nodes))
	for i, key := range [][2]string{{arrivedColour, "arriving"}, {servedColour, "served"}} {
		x := 620 + 100*float64(i)
		fmt.Fprintf(&svg, `<rect x="%g" y="13" width="20" height="10" fill="%s"/>`+"\n", x, key[0])
		label(&svg, x+26, 22, "start", key[1])
	}
	for row, pair := range slices.Collect(slices.Chunk(storms, 2)) {
		var peak float64
		for _, a := range pair {
			arrived, _ := a.rates()
			peak = max(peak, slices.Max(arrived))
		}
		for column, a := range pair {
			fmt.Fprintf(&svg, `<g transform="translate(%g,%g)">`+"\n", float64(column)*panelWidth+70, float64(row)*panelHeight+80)
			a.draw(&svg, peak)
			svg.WriteString("</g>\n")
		}
	}
	svg.WriteString("</svg>\n")
	return svg.Bytes()
}

// rates returns requests a second in each step of the plot.
func (a aftermath) rates() (arrived, served []float64) {
	step := a.watchedFor() / plotSteps
	arrived, served = make([]float64, plotSteps), make([]float64, plotSteps)
	for _, l := range a.load {
		if i := int(l.Start.Sub(a.began) / step); i < plotSteps {
			arrived[i] += float64(l.Arrived) / step.Seconds()
			served[i] += float64(l.Served) / step.Seconds()
		}
	}
	return arrived, served
}

func (a aftermath) draw(svg *bytes.Buffer, peak float64) {
	tick := math.Pow(10, math.Floor(math.Log10(peak/2)))
	if peak/tick > 8 {
		tick *= 4
	}
	ticks := math.Ceil(peak / tick)
	y := func(rate float64) float64 { return plotHeight * (1 - rate/(ticks*tick)) }
	for i := range int(ticks) + 1 {
		rate := float64(i) * tick
		fmt.Fprintf(svg, `<path d="M0 %.1fH%g" stroke="#ddd"/>`+"\n", y(rate), plotWidth)
		label(svg, -6, y(rate)+4, "end", fmt.Sprint(rate))
	}
	for i := range 7 {
		label(svg, plotWidth*float64(i)/6, plotHeight+16, "middle", fmt.Sprintf("%g s", a.watchedFor().Seconds()*float64(i)/6))
	}
	outline := func(rates []float64) string {
		path := fmt.Sprintf("M0 %g", plotHeight)
		for i, rate := range rates {
			path += fmt.Sprintf("V%.1fH%.1f", y(rate), plotWidth*float64(i+1)/plotSteps)
		}
		return path
	}
	arrived, served := a.rates()
	fmt.Fprintf(svg, `<path d="%sV%gZ" fill="%s"/>`+"\n", outline(served), plotHeight, servedColour)
	fmt.Fprintf(svg, `<path d="%s" fill="none" stroke="%s" stroke-width="1.5"/>`+"\n", outline(arrived), arrivedColour)
	policy := "Default settings"
	if a.naive {
		policy = "No jitter or back-off"
	}
	label(svg, 0, -28, "start", fmt.Sprintf("%s; the SA serves %d a second", policy, a.perSecond))
	label(svg, 0, -12, "start", fmt.Sprintf("%.0f%% restored after %.1f s, with %.2f requests each", math.Floor(100*a.restored), a.took.Seconds(), a.requests))
}

func label(svg *bytes.Buffer, x, y float64, anchor, text string) {
	fmt.Fprintf(svg, `<text x="%.1f" y="%.1f" text-anchor="%s">%s</text>`+"\n", x, y, anchor, text)
}
