# Prometheus rules for ibexporter. Name this file under rule_files in prometheus.yml.
#
# A link is judged against its own last day. So a port that never had a cable raises nothing, and nor does an adapter that
# is slower than its switch by design. An alert about a link that is down or slower ends after a day at the latest.
groups:
  - name: infiniband-fabric
    interval: 1m
    rules:
      # A cable that is down has no far end any more, so this remembers each port's last one. The value is the time at
      # which the port was last Active.
      - record: ib_port:last_active:timestamp_seconds
        expr: |
          (
            timestamp(ib_port_state == 4)
              * on (instance, node_guid, port) group_left (node_name, node_type, peer_node_guid, peer_node_name, peer_port)
              ib_port_info{peer_node_guid!=""}
          )
          or on (instance, node_guid, port) (ib_port:last_active:timestamp_seconds > time() - 86400)

      # The alerts about a whole link come from the switch's end, which is still there when a host is gone.
      - alert: IBLinkDown
        expr: |
          ib_port:last_active:timestamp_seconds{node_type="Switch"} and on (instance, node_guid, port) ib_port_state != 4
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The link from {{ $labels.node_name }}[{{ $labels.port }}] to {{ $labels.peer_node_name }} carries no data."

      - alert: IBLinkSlower
        expr: |
          ib_port:last_active:timestamp_seconds{node_type="Switch"}
            and on (instance, node_guid, port) ib_port_link_bytes_per_second < max_over_time(ib_port_link_bytes_per_second[1d])
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The link from {{ $labels.node_name }}[{{ $labels.port }}] to {{ $labels.peer_node_name }} is slower than it was."

      # This catches a link that came back between two scrapes. A host that reboots takes its link down too.
      - alert: IBLinkWentDown
        expr: |
          ib_port:last_active:timestamp_seconds{node_type="Switch"}
            and on (instance, node_guid, port) increase(ib_port_link_downs_total[15m]) > 0
            and on (instance, node_guid, port) ib_port_state == 4
        labels: {severity: info}
        annotations:
          summary: "The link from {{ $labels.node_name }}[{{ $labels.port }}] to {{ $labels.peer_node_name }} went down and came back."

      # Discards and transmit waits are left out, since a busy fabric counts them with nothing broken.
      - alert: IBLinkErrors
        expr: |
          ib_port:last_active:timestamp_seconds and on (instance, node_guid, port) (
            increase(ib_port_symbol_errors_total[15m]) > 0
            or increase(ib_port_receive_errors_total[15m]) > 0
            or increase(ib_port_link_error_recoveries_total[15m]) > 0
            or increase(ib_port_local_link_integrity_errors_total[15m]) > 0
            or increase(ib_port_excessive_buffer_overruns_total[15m]) > 0
          )
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node_name }}[{{ $labels.port }}] counts errors on its link to {{ $labels.peer_node_name }}."

      - alert: IBLinkCounterFull
        expr: |
          ib_port:last_active:timestamp_seconds and on (instance, node_guid, port) ib_port_saturated{
            counter=~"symbol_errors|receive_errors|link_error_recoveries|local_link_integrity_errors|excessive_buffer_overruns|link_downs"
          }
        labels: {severity: warning}
        annotations:
          summary: "An error counter of {{ $labels.node_name }}[{{ $labels.port }}], which leads to {{ $labels.peer_node_name }}, is full."
          description: "Further errors go unnoticed until ibsa counters --reset starts it again."

      - alert: IBFabricIncomplete
        expr: ib_fabric_complete == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot read all of the subnet."
          description: "The exporter's log says why, and ibsa topo lists each place."

  - name: infiniband-host
    interval: 1m
    rules:
      # "unless" also catches an adapter that has vanished from a host whose exporter still answers.
      - alert: IBHostPortDown
        expr: |
          (
            (max_over_time(ib_host_port_state[1d]) == 4 unless ib_host_port_state == 4)
            or (max_over_time(ib_host_plane_state[1d]) == 4 and ib_host_plane_state != 4)
          ) and on (instance) ib_host_ports_up
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.port }} of {{ $labels.instance }} is no longer Active{{ with $labels.plane }} in plane {{ . }}{{ end }}."

      - alert: IBHostPortSlower
        expr: |
          ib_host_port_link_bytes_per_second < max_over_time(ib_host_port_link_bytes_per_second[1d])
          or ib_host_plane_link_bytes_per_second < max_over_time(ib_host_plane_link_bytes_per_second[1d])
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.port }} of {{ $labels.instance }} is slower than it was{{ with $labels.plane }} in plane {{ . }}{{ end }}."

      - alert: IBHostPortErrors
        expr: |
          increase(ib_host_port_symbol_errors_total[15m]) > 0
          or increase(ib_host_port_receive_errors_total[15m]) > 0
          or increase(ib_host_port_link_error_recoveries_total[15m]) > 0
          or increase(ib_host_port_local_link_integrity_errors_total[15m]) > 0
          or increase(ib_host_port_excessive_buffer_overruns_total[15m]) > 0
          or ib_host_port_saturated{
            counter=~"symbol_errors|receive_errors|link_error_recoveries|local_link_integrity_errors|excessive_buffer_overruns"
          }
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.port }} of {{ $labels.instance }} counts errors on its link."

      - alert: IBRegistrationLost
        expr: ib_agent_registrations{status=~"lost|failed|blocked"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A {{ $labels.kind }} registration on {{ $labels.port }} of {{ $labels.instance }} is {{ $labels.status }}."
          description: "Run ibsa status on that host."
