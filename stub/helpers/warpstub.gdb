# warpstub's helper for gdb: `cuda` and `info cuda`, spelled as in cuda-gdb. It needs no Python.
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

define cuda
  set $_warpstub_words = "helper cuda"
  set $_warpstub_index = 0
  while $_warpstub_index < $argc
    eval "set $_warpstub_word = \"$arg%d\"", $_warpstub_index++
    eval "set $_warpstub_words = \"%s %s\"", $_warpstub_words, $_warpstub_word
  end
  _warpstub_probe
  eval "monitor %s", $_warpstub_words
  _warpstub_probe
  if $_warpstub_switched
    maintenance flush register-cache
    set $_warpstub_inferior = $_inferior
    set $_warpstub_thread = $_thread
    thread apply all -q -s set $_warpstub_thread = $_inferior == $_warpstub_inferior && $gpufocus ? $_thread : $_warpstub_thread
    eval "thread %d", $_warpstub_thread
  end
end
document cuda
Print or move the focus: the GPU thread whose frames and values are shown.
Usage: cuda AXIS PLACE [AXIS PLACE]...    move it, as in "cuda block (1,0,0) thread 170"
       cuda [AXIS]...                     print it
       cuda status                        print it, and the fault if there is one
The axes are kernel, grid, block, thread, device, sm, warp and lane.
See also "info cuda".
end

define info cuda
  set $_warpstub_words = "info cuda"
  set $_warpstub_index = 0
  while $_warpstub_index < $argc
    eval "set $_warpstub_word = \"$arg%d\"", $_warpstub_index++
    eval "set $_warpstub_words = \"%s %s\"", $_warpstub_words, $_warpstub_word
  end
  _warpstub_probe
  eval "monitor %s", $_warpstub_words
end
document info cuda
List what is on the GPU.
Usage: info cuda TABLE [AXIS PLACE]...
The tables are devices, sms, warps, lanes, kernels, blocks and threads.
Coordinates narrow a table, as in "info cuda threads block 3".
end

define set cuda
  monitor set cuda $arg0 $arg1
end
document set cuda
Usage: set cuda coalescing on|off
Whether alike blocks and threads share a row in "info cuda".
end

# These two look to the stub like a breakpoint and a continue. The hint makes them move one warp.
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

define hook-advance
  _warpstub_solo
end
