//! Asking the stub.

use check_layout::question::{MOST_ANSWER_WORDS, Question, Topic};

/// The stub has a breakpoint here, at which it answers.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn warpstub_ask(question: &mut Question) {
    std::hint::black_box(question);
}

/// Returns the answer, which is empty if there is none.
pub fn ask(topic: Topic, number: u64, text: &[u8]) -> Vec<u32> {
    let mut answer = vec![0; if topic == Topic::Plan { MOST_ANSWER_WORDS } else { 0 }];
    let [text_address, answer_address] = [text.as_ptr().expose_provenance(), answer.as_mut_ptr().expose_provenance()];
    let mut question = Question {
        topic: topic as u64,
        number,
        text: text_address as u64,
        text_length: text.len() as u64,
        answer: answer_address as u64,
        answer_length: 0,
    };
    warpstub_ask(&mut question);
    answer.truncate(question.answer_length as usize);
    answer
}
