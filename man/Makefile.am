include %D%/reference/Makefile.am

dist_man_MANS += \
	$(reference_pages) \
	%D%/ferry.3 \
	%D%/ferry.7 \
	%D%/ferry_btl.7 \
	%D%/ferry_changes.7 \
	%D%/ferry_check.1 \
	%D%/ferry_collectives.7 \
	%D%/ferry_completion.7 \
	%D%/ferry_component.7 \
	%D%/ferry_contributing.7 \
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
	%D%/ferry_porting.7 \
	%D%/ferry_rma.7 \
	%D%/ferry_run.1 \
	%D%/ferry_troubleshooting.7 \
	%D%/ferry_tutorial.7 \
	%D%/fi_ferry.7

EXTRA_DIST += %D%/generator

# Prints "PAGE NAME" for each further name in the NAME section of a reference page.
list_aliases = awk -F '(, | \\\\- .*)' \
	'after == ".SH NAME" { for (i = 2; i < NF; ++i) print $$1, $$i } { after = $$0 }' $(srcdir)/%D%/reference/*.3

install-data-hook:
	$(list_aliases) | while read -r page name; do ln -sf $$page.3 "$(DESTDIR)$(man3dir)/$$name.3" || exit; done

uninstall-hook:
	$(list_aliases) | while read -r page name; do rm -f "$(DESTDIR)$(man3dir)/$$name.3" || exit; done
