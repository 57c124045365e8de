dist_man_MANS += \
	%D%/ferry.3 \
	%D%/ferry.7 \
	%D%/ferry_btl.7 \
	%D%/ferry_changes.7 \
	%D%/ferry_check.1 \
	%D%/ferry_collectives.7 \
	%D%/ferry_completion.7 \
	%D%/ferry_component.7 \
	%D%/ferry_cxx.3 \
	%D%/ferry_embedding.7 \
	%D%/ferry_gpu.7 \
	%D%/ferry_info.1 \
	%D%/ferry_messages.7 \
	%D%/ferry_networks.7 \
	%D%/ferry_parameters.7 \
	%D%/ferry_peers.7 \
	%D%/ferry_perf.1 \
	%D%/ferry_performance.7 \
	%D%/ferry_rma.7 \
	%D%/ferry_run.1 \
	%D%/ferry_troubleshooting.7 \
	%D%/fi_ferry.7
