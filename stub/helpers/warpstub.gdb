# warpstub's helper for gdb: `cuda` and `info cuda`, spelled as in cuda-gdb. Its commands need no Python.
# To load it in every session:  warpstub gdbinit >> ~/.gdbinit

# Reading this address tells the stub which thread is selected, and yields 1 after a focus switch.
define _warpstub_probe
  set $_warpstub_switched = 0
  if $_thread
    set $_warpstub_switched = {int} 0xffff900000002000
  end
end
document _warpstub_probe
Used by warpstub's other commands.
end

# Over a non-stop connection gdb takes new warps for running, and stops them only along with something else.
# This address yields 1 in a thread that can be resumed for that purpose. It does not really run.
define _warpstub_stop_new_warps
  if $_thread && !$_gdb_setting("non-stop") && $_gdb_maint_setting("target-non-stop") == 1
    set $_warpstub_inferior = $_inferior
    set $_warpstub_thread = $_thread
    set $_warpstub_decoy = 0
    thread apply all -q -s set $_warpstub_decoy = !$_warpstub_decoy && $_inferior == $_warpstub_inferior && {int} 0xffff900000002004 ? $_thread : $_warpstub_decoy
    if $_warpstub_decoy
      eval "pipe thread %d | :", $_warpstub_decoy
      pipe with scheduler-locking on -- continue | :
      eval "pipe thread %d | :", $_warpstub_thread
    end
  end
end
document _warpstub_stop_new_warps
Used by warpstub's other commands.
end

# While a dump is being written the probe yields 2 plus its megabytes. The stub cancels it when these polls cease.
define _warpstub_await_dump
  while $_warpstub_switched > 1
    printf "Writing the GPU core dump: %d MB. Ctrl-C cancels it.\n", $_warpstub_switched - 2
    _warpstub_probe
  end
  monitor helper news
end
document _warpstub_await_dump
Used by warpstub's other commands.
end

define _warpstub_send
  # A probe of two bytes adds that this helper can poll.
  if $_thread
    set $_warpstub_switched = {short} 0xffff900000002000
  end
  if $_isvoid($_warpstub_gathers_tables)
    eval "monitor %s", $_warpstub_words
  else
    eval "_warpstub_monitor %s", $_warpstub_words
  end
  _warpstub_probe
  if $_warpstub_switched > 1
    with pagination off -- _warpstub_await_dump
  end
  _warpstub_stop_new_warps
  if $_warpstub_switched
    maintenance flush register-cache
    set $_warpstub_inferior = $_inferior
    set $_warpstub_thread = $_thread
    thread apply all -q -s set $_warpstub_thread = $_inferior == $_warpstub_inferior && $gpufocus ? $_thread : $_warpstub_thread
    eval "thread %d", $_warpstub_thread
  end
end
document _warpstub_send
Used by warpstub's other commands.
end

@FORWARDERS@
# These look to the stub like a breakpoint and a continue, or like single steps. The hint moves one warp, at once.
define _warpstub_solo
  if $_thread
    if (unsigned long) $pc >> 44 == 0xffffa
      monitor helper solo
    end
  end
end
document _warpstub_solo
Used by warpstub's other commands.
end

define hook-until
  _warpstub_solo
end

define hook-finish
  _warpstub_solo
end
define hook-advance
  _warpstub_solo
end

# A watchpoint on GPU memory has a cost, which the stub can tell only when it is asked something.
define hookpost-watch
  if $_thread
    if (unsigned long) $pc >> 44 == 0xffffa
      monitor helper news
    end
  end
end

# Only a gdb with Python has this function.
if !$_isvoid($_as_string)
python
exec(compile(r'''@PYTHON@''', "warpstub", "exec"), {})
end
end
